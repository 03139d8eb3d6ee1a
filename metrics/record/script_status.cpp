// Writes the region's ScriptStatus.
#include "metrics/record/abi.h"
#include "metrics/record/internal.hpp"
#include "metrics/record/series.hpp"

namespace ddpd::recorder {
namespace {

template <size_t Size>
void copy_text(std::array<char, Size>& to, const char* text) {
  const size_t size = ::strnlen(text, Size - 1);
  std::memcpy(to.data(), text, size);
  to[size] = '\0';
}

}  // namespace
}  // namespace ddpd::recorder

using namespace ddpd;
using recorder::attached;

int ddpd_note_communication_error(const char* message) {
  const PeerError error = peer_error_in(message);
  PeerError none = PeerError::kNone;
  if (attached != nullptr && attached->failed_monotonic_ns == 0)
    attached->script.peer_error.compare_exchange_strong(none, error);
  return error != PeerError::kNone ? 1 : 0;
}

void* ddpd_script_status() { return attached != nullptr ? &attached->script : nullptr; }

void ddpd_set_script_state(uint32_t state) {
  if (attached == nullptr) return;
  const auto known = static_cast<region::ScriptState>(state);
  attached->script.ended_monotonic_ns = known == region::ScriptState::kEnded ? monotonic_ns() : 0;
  attached->script.state = known;
}

void ddpd_set_exception(const char* text) {
  if (attached != nullptr) recorder::copy_text(attached->script.exception, text);
}

void ddpd_answer_line(const char* line, int has_other_threads, int has_non_daemon_threads) {
  if (attached == nullptr) return;
  region::ScriptStatus& script = attached->script;
  recorder::copy_text(script.line, line);
  script.has_other_threads = has_other_threads != 0;
  script.has_non_daemon_threads = has_non_daemon_threads != 0;
  script.line_request.answered = script.line_request.wanted.load();
}

void ddpd_answer_stacks(const char* stacks) {
  if (attached == nullptr) return;
  region::ScriptStatus& script = attached->script;
  recorder::copy_text(script.stacks, stacks);
  script.stacks_request.answered = script.stacks_request.wanted.load();
}

void ddpd_set_handover(uint32_t state) {
  if (attached != nullptr) attached->script.handover = static_cast<region::Handover>(state);
}

void ddpd_await_handover() {
  constexpr timespec kPollInterval{.tv_nsec = 10'000'000};
  while (attached->script.handover < region::Handover::kWanted)
    ::nanosleep(&kPollInterval, nullptr);
}

void ddpd_report(const char* line) {
  if (attached == nullptr) return;
  region::ReportRing& ring = attached->script.reports;
  uint64_t at = ring.written;
  for (const char byte : std::string_view(line)) ring.bytes[at++ % ring.bytes.size()] = byte;
  ring.bytes[at++ % ring.bytes.size()] = '\n';
  ring.written = at;
}
