#include "hooks/switching/chair.hpp"

namespace ddpd::switching {

Chair::Chair(Board& board, size_t seats, bool is_one_of_many) : board_(board), seats_(seats) {
  board_.is_one_of_many = is_one_of_many ? 1 : 0;
  board_.seats_used = seats;
  board_.magic = kMagic;
}

void Chair::propose(const Plan& plan, Generation generation) {
  const Generation committed = board_.agenda.load().committed;
  PostedPlan& spare = board_.plans[board_.plans[0].generation == committed ? 1 : 0];
  spare.generation = 0;
  spare.text.store(plan.encode());
  spare.generation = generation_ = generation;
  board_.agenda = {committed, generation_};
}

bool Chair::all_agree() const {
  bool has_voter = false;
  for (size_t seat = 0; seat < seats_; ++seat) has_voter = has_voter || is_taken(seat);
  return has_voter && yet_to_vote().empty();
}

Chair::Verdict Chair::verdict() const {
  const Agenda agenda = board_.agenda;
  if (agenda.committed == generation_) return Verdict::kCommitted;
  return agenda.open == generation_ ? Verdict::kOpen : Verdict::kWithdrawn;
}

Chair::Verdict Chair::withdraw() {
  Agenda agenda = board_.agenda;
  board_.agenda.compare_exchange_strong(agenda, {agenda.committed, 0});
  return verdict() == Verdict::kCommitted ? Verdict::kCommitted : Verdict::kWithdrawn;
}

std::optional<Chair::Objection> Chair::objection() const {
  for (size_t seat = 0; seat < seats_; ++seat) {
    if (board_.seats[seat].objected == generation_)
      return Objection{seat, board_.seats[seat].objection.load()};
  }
  return std::nullopt;
}

std::vector<size_t> Chair::yet_to_vote() const {
  std::vector<size_t> seats;
  for (size_t seat = 0; seat < seats_; ++seat) {
    if (is_taken(seat) && board_.seats[seat].agreed != generation_) seats.push_back(seat);
  }
  return seats;
}

std::optional<uint64_t> Chair::adopted_at_step() const {
  std::optional<uint64_t> step;
  for (size_t seat = 0; seat < seats_; ++seat) {
    if (!is_taken(seat)) continue;
    if (board_.seats[seat].adopted != generation_) return std::nullopt;
    if (!step) step = board_.seats[seat].adopted_at_step;
  }
  return step;
}

}  // namespace ddpd::switching
