#include "hooks/channel/introduction.hpp"

#include <ATen/Parallel.h>
#include <sched.h>

#include <random>

#include "hooks/compat/transfers.hpp"
#include "hooks/transport/shared_memory.hpp"

namespace ddpd {
namespace {

struct Card {
  std::array<uint32_t, 4> token;
  uint64_t host;
  int64_t threads;
  int64_t neighbours;  // workers on its host, in this group or not
  cpu_set_t cores;
};

Card own_card() {
  const char* neighbours = std::getenv("LOCAL_WORLD_SIZE");
  Card card{.host = host_identity(),
            .threads = at::get_num_threads(),
            .neighbours = neighbours != nullptr ? std::strtol(neighbours, nullptr, 10) : 0};
  std::random_device random;
  std::ranges::generate(card.token, std::ref(random));
  if (::sched_getaffinity(0, sizeof card.cores, &card.cores) != 0)
    std::memset(&card.cores, 0xFF, sizeof card.cores);
  return card;
}

}  // namespace

Introduction::Introduction(c10d::ProcessGroup& group, c10::Device device) : cards_(1) {
  Card card = own_card();
  const at::Tensor on_host =
      at::empty({sizeof card}, at::TensorOptions(at::kByte).pinned_memory(device.is_cuda()));
  mine_ = {on_host.copy_(borrow(bytes_of(card))).to(device, /*non_blocking=*/true)};
  for (int rank = 0; rank < group.getSize(); ++rank) cards_[0].push_back(at::empty_like(mine_[0]));
  work_ = group.allgather(cards_, mine_);
}

Company Introduction::finish() {
  work_->wait();
  std::vector<Card> cards(cards_[0].size());
  for (size_t i = 0; i < cards.size(); ++i) borrow(bytes_of(cards[i])).copy_(cards_[0][i]);

  const Card& first = cards.front();
  cpu_set_t cores = first.cores;
  for (const Card& card : cards) CPU_OR(&cores, &cores, &card.cores);
  const auto ranks = std::max<int64_t>(std::ssize(cards), first.neighbours);
  return {.token = c10::str("ddpd/", c10::Join("-", first.token)),
          .on_one_host =
              std::ranges::all_of(cards, [&](const Card& card) { return card.host == first.host; }),
          .crowded = ranks > CPU_COUNT(&cores),
          .has_spare_cores = ranks * (first.threads + 1) <= CPU_COUNT(&cores)};
}

}  // namespace ddpd
