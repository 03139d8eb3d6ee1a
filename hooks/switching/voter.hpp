#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "hooks/catalog/plan.hpp"
#include "hooks/switching/far_follower.hpp"
#include "hooks/switching/follower.hpp"

namespace ddpd::switching {

/// A worker's side of a Board. It votes for all the worker's models at once, since some of them may
/// be idle. Thread-safe, with one thread at a time for each model.
class Voter {
 public:
  /// What a vote needs to know of a model.
  struct Facts {
    std::string group;  // its name, which is the same on all its ranks
    uint32_t ranks = 0;
    bool on_cpu = true;
    bool lacks_shared_memory = false;
    uint32_t rank = 0;

    bool operator==(const Facts&) const = default;
  };

  class Model;
  using ModelPtr = std::shared_ptr<Model>;

  /// Says why the `python` hook of this plan cannot be had, or nothing.
  using PythonCheck = std::function<std::string(const Plan&)>;

  /// Null outside ddpd. Never destroyed.
  static Voter* of_this_process();

  Voter(Board& board, size_t seat) : board_(board), seat_(board.seats.at(seat)) {}

  /// Before any model steps. Without one, that hook is objected to.
  void set_python_check(PythonCheck check) { python_check_ = std::move(check); }

  /// The model counts for as long as the result is kept.
  ModelPtr enrol(const std::string& label);

  /// From now on the model objects to every switch, and ignores those that were agreed.
  void pin(Model& model, const std::string& hook);

  /// Returns the plan that holds from this step on, if that is a new one. `store` is asked once, in
  /// a job on several nodes, for the way to the group's store.
  std::optional<Plan> begin_step(Model& model, uint64_t step, const Facts& facts,
                                 const std::function<CompareSet()>& store = {});

 private:
  void start_following(Model& model, const std::function<CompareSet()>& store);
  void vote(Generation open);
  std::optional<Plan> read_plan(Generation generation) const;
  std::optional<std::string> opinion_of(const Plan& plan);

  Board& board_;
  Seat& seat_;
  PythonCheck python_check_;
  std::atomic<Generation> considered_ = 0;

  std::mutex mutex_;  // for the rest, and the models' fields; never held while Python runs
  uint32_t process_number_ = 0;
  std::vector<std::weak_ptr<Model>> models_;
  std::map<std::string, uint32_t> started_in_group_;
  // Never trimmed: a model that is idle or far behind may need any of them, and the board has two.
  std::map<Generation, Plan> agreed_;
};

}  // namespace ddpd::switching
