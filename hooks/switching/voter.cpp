#include "hooks/switching/voter.hpp"

#include <algorithm>
#include <utility>

#include "common/inherited_memory.hpp"
#include "hooks/catalog/catalog.hpp"
#include "hooks/warn.hpp"

namespace ddpd::switching {

class Voter::Model {
 public:
  std::string label;
  std::string pinned_hook;
  Facts facts;
  bool has_stepped = false;
  std::optional<Follower> follower;
  std::optional<FarFollower> far_follower;

  std::string objection_to(const Plan& plan) const {
    const bool wants_shm = plan.insists_on_shm();
    std::string why;
    if (!pinned_hook.empty()) {
      why = "runs the hook " + pinned_hook + ", which is the script's own";
    } else if (follower && !follower->has_track()) {
      why = "is past the limit of " + std::to_string(kMostTracks) + " models that can switch";
    } else if (follower && !follower->is_complete() && follower->steps() > 1) {
      why =
          "cannot be told from others across its ranks, which must each be one process that ddpd "
          "started";
    } else if (has_stepped && !follower && !far_follower) {
      why = "has a process group with no store";
    } else if (!facts.on_cpu && wants_shm) {
      why = "has its gradients on a GPU, and shared memory needs them on the CPU";
    } else if (wants_shm && facts.lacks_shared_memory) {
      why = "has ranks that cannot share memory";
    }
    return why.empty() ? why : "model " + label + " " + why;
  }
};

Voter* Voter::of_this_process() {
  static Voter* const voter = []() -> Voter* {
    const char* address = std::getenv(kBoardVariable);
    const char* seat = std::getenv(kSeatVariable);
    if (address == nullptr || seat == nullptr) return nullptr;
    auto* board = static_cast<Board*>(map_inherited(address, sizeof(Board)));
    if (board == nullptr || board->magic != kMagic) return nullptr;
    return new Voter(*board, std::stoul(seat));
  }();
  return voter;
}

Voter::ModelPtr Voter::enrol(const std::string& label) {
  const std::scoped_lock lock(mutex_);
  if (process_number_ == 0) process_number_ = ++seat_.processes;
  std::erase_if(models_, [](const auto& model) { return model.expired(); });
  auto model = std::make_shared<Model>(label);
  models_.push_back(model);
  return model;
}

void Voter::pin(Model& model, const std::string& hook) {
  const std::scoped_lock lock(mutex_);
  model.pinned_hook = hook;
}

// A group's models take their first steps in the same order on all its ranks, as collectives must.
void Voter::start_following(Model& model, const std::function<CompareSet()>& store) {
  const Facts& facts = model.facts;
  std::string name =
      std::to_string(process_number_) + "/" + facts.group + "/" + std::to_string(facts.ranks);
  name += "/" + std::to_string(++started_in_group_[name]);
  if (board_.is_one_of_many == 0) {
    if (!model.follower.emplace(board_, name, facts.ranks).has_track())
      warn_once("too many models: later ones keep the hook that the job started with");
  } else if (CompareSet compare_set = store()) {
    model.far_follower.emplace(std::move(compare_set), "ddpd/switches/" + name, facts.rank,
                               facts.ranks);
  }
}

std::optional<Plan> Voter::begin_step(Model& model, uint64_t step, const Facts& facts,
                                      const std::function<CompareSet()>& store) {
  if (!model.has_stepped || model.facts != facts) {
    const std::scoped_lock lock(mutex_);
    model.facts = facts;
    if (!std::exchange(model.has_stepped, true)) start_following(model, store);
  }
  if (const Generation open = board_.agenda.load().open;
      open != 0 && considered_.exchange(open) != open)
    vote(open);

  std::optional<Generation> generation;
  if (model.follower) generation = model.follower->begin_step(step);
  if (!generation && !model.far_follower) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  if (model.far_follower) generation = model.far_follower->begin_step(step, board_.agenda);
  if (!generation) return std::nullopt;
  if (!model.pinned_hook.empty()) return std::nullopt;
  std::optional<Plan> plan =
      agreed_.contains(*generation) ? agreed_[*generation] : read_plan(*generation);
  if (!plan)
    throw std::runtime_error("ddpd: this rank has missed a switch of hooks that the others made");
  seat_.adopted_at_step = step;
  seat_.adopted = *generation;
  return plan;
}

void Voter::vote(Generation open) {
  const std::optional<Plan> plan = read_plan(open);
  const std::optional<std::string> objection = plan ? opinion_of(*plan) : std::nullopt;
  if (!plan || !objection) {
    considered_ = 0;
    return;
  }

  Agenda agenda = board_.agenda;
  if (agenda.open != open) return;
  if (!objection->empty()) {
    seat_.objection.store(*objection);
    seat_.objected = open;
    if (board_.is_one_of_many == 0)
      board_.agenda.compare_exchange_strong(agenda, {agenda.committed, 0});
    return;
  }
  {
    const std::scoped_lock lock(mutex_);
    agreed_[open] = *plan;
    for (const auto& weak : models_) {
      if (const ModelPtr model = weak.lock(); model && model->far_follower)
        model->far_follower->arm();
    }
  }
  seat_.agreed = open;
  if (board_.is_one_of_many != 0) return;
  const auto seats = std::span(board_.seats).first(std::min<size_t>(board_.seats_used, kMostSeats));
  if (std::ranges::all_of(
          seats, [open](const Seat& seat) { return seat.processes == 0 || seat.agreed == open; }))
    board_.agenda.compare_exchange_strong(agenda, {open, 0});
}

std::optional<Plan> Voter::read_plan(Generation generation) const {
  for (const PostedPlan& posted : board_.plans) {
    if (posted.generation != generation) continue;
    const std::string text = posted.text.load();
    if (posted.generation == generation) return Plan::decode(text);
  }
  return std::nullopt;
}

// An objection, an empty one to agree, or none while this worker cannot tell yet.
std::optional<std::string> Voter::opinion_of(const Plan& plan) {
  if (board_.is_one_of_many != 0 && seat_.processes > 1)
    return "several processes have built models, and across nodes a rank must be only one";
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& weak : models_) {
      const ModelPtr model = weak.lock();
      if (!model) continue;
      if (std::string objection = model->objection_to(plan); !objection.empty()) return objection;
      if (model->follower && !model->follower->is_complete()) return std::nullopt;
    }
  }
  if (plan.hook != "python") return "";
  return python_check_ ? python_check_(plan) : "hook python needs a Python worker";
}

}  // namespace ddpd::switching
