#include "daemon/loop/errands.hpp"

#include <sys/eventfd.h>

#include <deque>
#include <mutex>
#include <thread>

#include "common/unique_fd.hpp"

namespace ddpd {

struct Errands::Mailbox {
  // It counts the letters, and each read takes one.
  UniqueFd bell{checked(::eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE), "eventfd")};
  std::mutex mutex;
  std::deque<std::pair<uint64_t, std::string>> letters;

  void post(uint64_t number, std::string error) {
    const std::scoped_lock lock(mutex);
    letters.emplace_back(number, std::move(error));
    ::eventfd_write(bell.get(), 1);
  }
};

Errands::Errands(EventLoop& loop)
    : mailbox_(std::make_shared<Mailbox>()),
      watch_(loop, mailbox_->bell.get(), [this] { deliver(); }) {}

Errands::~Errands() = default;

void Errands::run(Work work, Done done) {
  Work wrapped = wrap(std::move(work), std::move(done));
  try {
    std::thread(std::move(wrapped)).detach();
  } catch (const std::system_error& error) {
    mailbox_->post(sent_, std::string("cannot start a thread: ") + error.what());
  }
}

void Errands::run_on(Outbox& queue, size_t bytes, Work work, Done done) {
  if (!queue.post(Outbox::Lane::kReserved, bytes, wrap(std::move(work), std::move(done))))
    mailbox_->post(sent_, "too many earlier writes are still waiting for the disk");
}

Errands::Work Errands::wrap(Work work, Done done) {
  waiting_[++sent_] = std::move(done);
  return [mailbox = mailbox_, number = sent_, work = std::move(work)] {
    try {
      work();
      mailbox->post(number, "");
    } catch (const std::exception& error) {
      mailbox->post(number, error.what());
    }
  };
}

void Errands::deliver() {
  if (eventfd_t one = 0; ::eventfd_read(mailbox_->bell.get(), &one) != 0) return;
  std::unique_lock lock(mailbox_->mutex);
  const auto [number, error] = std::move(mailbox_->letters.front());
  mailbox_->letters.pop_front();
  lock.unlock();
  waiting_.extract(number).mapped()(error);
}

}  // namespace ddpd
