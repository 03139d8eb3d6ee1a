#include "daemon/service/ledger.hpp"

#include <spdlog/spdlog.h>

#include <ranges>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/values.hpp"

namespace ddpd {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestEntry = 64 << 20;

}  // namespace

Ledger::Ledger(EventLoop& loop, const fs::path& state_dir, JobDirectory& metrics)
    : folder_(state_dir / kEntriesFolder),
      metrics_(metrics),
      errands_(loop),
      retry_(loop, [this] { retry(); }) {
  metrics_.update([](DaemonFacts& facts) { facts.state_write_errors = 0; });
  load();
}

void Ledger::flush() {
  retry();
  disk_.flush(std::chrono::seconds(10));
}

void Ledger::load() {
  for (const fs::path& file : fs::directory_iterator(folder_)) {
    const auto id = config::parse_integer(file.stem().string());
    if (!id || *id < 1 || file != file_of(*id)) continue;
    last_id_ = std::max<uint64_t>(last_id_, *id);
    try {
      if (!is_regular_file(file)) throw std::runtime_error("it is not a plain file");
      const Json json = parse_shallow(read_file(file, kLargestEntry));
      // To skip it would be to run its job again.
      if (json.at("format").get<int64_t>() > Entry::kFormat)
        throw UsageError(printable(file.string()) + " was written by a later release of ddpd");
      (entries_[*id] = Entry::from_stored(json)).id = *id;
    } catch (const UsageError&) {
      throw;
    } catch (const std::exception& error) {
      spdlog::error("{} is damaged, so its job is unknown; the file is left as it is: {}",
                    printable(file.string()), printable(message_of(error)));
      damage_found_at_ = fs::file_time_type::clock::now();
    }
  }
}

Entry* Ledger::last(const std::function<bool(const Entry&)>& matches) {
  for (Entry& entry : entries_ | std::views::values | std::views::reverse) {
    if (matches(entry)) return &entry;
  }
  return nullptr;
}

Entry& Ledger::add(Entry entry) {
  entry.id = ++last_id_;
  entry.accepted_at = unix_seconds();
  return entries_[last_id_] = std::move(entry);
}

void Ledger::save(const Entry& entry, Callback when_saved) {
  save_once(entry,
            [this, id = entry.id, when_saved = std::move(when_saved)](const std::string& error) {
              if (!entries_.contains(id)) return;
              if (error.empty()) {
                if (when_saved) when_saved();
                return;
              }
              if (Callback& pending = unsaved_[id]; when_saved) pending = when_saved;
              if (!retry_.is_set()) retry_.once(std::chrono::seconds(1));
            });
}

void Ledger::save_once(const Entry& entry, Errands::Done done) {
  const std::string text = dump(entry.stored_form());
  errands_.run_on(
      disk_, text.size(), [file = file_of(entry.id), text] { write_durably(file, text, 0600); },
      [this, done = std::move(done)](const std::string& error) {
        if (!error.empty()) {
          metrics_.update([](DaemonFacts& facts) {
            facts.state_write_errors = facts.state_write_errors.value_or(0) + 1;
          });
          if (!is_failing_)
            spdlog::error(
                "{}; running jobs go on, but no other starts until the state can be saved",
                printable(error));
        }
        is_failing_ = !error.empty();
        done(error);
      });
}

void Ledger::retry() {
  for (auto& [id, when_saved] : std::exchange(unsaved_, {})) {
    if (entries_.contains(id)) save(entries_[id], std::move(when_saved));
  }
}

void Ledger::forget(uint64_t id) {
  entries_.erase(id);
  disk_.post(Outbox::Lane::kReserved, 0, [file = file_of(id)] { ::unlink(file.c_str()); });
}

}  // namespace ddpd
