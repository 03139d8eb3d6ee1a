#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "hooks/algorithms/sparse_rows.hpp"
#include "hooks/server/protocol.hpp"

namespace ddpd::rpc {

/// The times of one bucket, over all its rounds.
struct Tally {
  Tally() = default;
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;

  /// Records the bucket's spans, if it was completed.
  ~Tally();

  int last_rank = 0;
  uint64_t first_joined_ns = 0;
  uint64_t last_joined_ns = 0;
  std::atomic<uint64_t> compute_ns = 0;
  std::atomic<bool> is_complete = false;
};

/// One request's sum on one server. Each rank has a thread here, which adds that rank's gradient
/// and then waits for the result. Every piece has a lock of its own, and whoever brings a piece's
/// last part finishes it.
class Round {
 public:
  /// Memory for the result, which passes from round to round.
  struct Memory {
    Scratch dense;
    RowMerger merger;
    PackedRows rows;
    PackedRows spare_rows;
  };

  Round(const Request& request, size_t ranks, std::shared_ptr<Memory> memory,
        std::shared_ptr<Tally> tally);
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  ~Round();

  /// A sparse gradient is one piece.
  size_t pieces() const { return pieces_.size(); }
  Bytes piece_of(Bytes dense, size_t piece) const;

  /// Throws if the ranks disagree about the bucket.
  void join(const Caller& caller, const Request& request);

  /// What is added must stay valid until its piece is done.
  void add(size_t rank, size_t piece, Term term);
  void add(size_t rank, const Rows& rows);

  bool is_done(size_t piece) const { return pieces_[piece].done; }

  /// Throws if a rank that it needs has gone.
  void wait(size_t piece);
  void abandon();

  ConstBytes dense_result(size_t piece) const { return piece_of(dense_, piece); }
  const PackedRows& sparse_result() const { return memory_->rows; }

 private:
  struct Piece {
    std::mutex mutex;
    bool is_void = false;
    size_t arrived = 0;
    std::vector<Term> terms;  // by rank
    std::atomic<bool> done = false;
  };

  void finish(Piece& piece, uint64_t compute_started);

  Request request_;
  size_t ranks_;
  std::shared_ptr<Memory> memory_;
  std::shared_ptr<Tally> tally_;
  Bytes dense_;
  std::deque<Piece> pieces_;
  std::vector<Rows> lists_;  // by rank

  std::mutex mutex_;  // for waiting, and the rest
  std::condition_variable changed_;
  bool abandoned_ = false;
  size_t joined_ = 0;
};

/// Where the ranks of one model meet on a server. A rank sends its next bucket only when it has the
/// sum of the last, so at most two rounds are alive. Thread-safe.
class Table {
 public:
  explicit Table(size_t ranks) : ranks_(ranks) {}

  /// The round that this rank's next bucket belongs to.
  std::shared_ptr<Round> join(const Caller& caller, const Request& request);

  /// A rank has gone. Sums that are complete can still be fetched.
  void abandon();

 private:
  size_t ranks_;
  std::mutex mutex_;
  bool abandoned_ = false;
  std::shared_ptr<Tally> unfinished_;
  std::shared_ptr<Round> filling_;
  size_t joined_ = 0;
  std::weak_ptr<Round> latest_;
  uint64_t rounds_ = 0;
  std::array<std::shared_ptr<Round::Memory>, 2> memories_{std::make_shared<Round::Memory>(),
                                                          std::make_shared<Round::Memory>()};
};

}  // namespace ddpd::rpc
