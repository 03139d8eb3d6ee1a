#include "config/section_readers.hpp"

#include <fmt/format.h>

#include "common/node_list.hpp"
#include "common/signals.hpp"
#include "common/text.hpp"
#include "config/host.hpp"

namespace ddpd::config {
namespace {

constexpr int kHighestLocalRank = kMaxWorkers - 1;
constexpr size_t kLongestText = 255;

// A standby runs the job's command, and ddpd's Python start-up module pauses it until it is needed.
// A wrapper script, or a flag that skips that module, would let it run too early.
void require_plain_python(const Field& standby, const std::vector<std::string>& command) {
  if (!is_python(command.front()))
    standby.fail("needs a command that starts with python, but it starts with " +
                 in_quotes(command.front()));
  for (size_t i = 1; i < command.size() && command[i].starts_with('-'); ++i) {
    const std::string& word = command[i];
    const size_t takes_value = word.starts_with("--") ? 0 : word.find_first_of("cmWX");
    if (word.find_first_of("IES") < takes_value)
      standby.fail("cannot work with python " + printable(word) +
                   ", which skips ddpd's start-up module");
    if (takes_value == std::string::npos || takes_value == 0) continue;
    if (word[takes_value] == 'c' || word[takes_value] == 'm') break;
    if (takes_value + 1 == word.size()) ++i;
  }
}

std::string short_text(const Field& field) {
  std::string text = field.verbatim();
  if (text.size() > kLongestText)
    field.expected(fmt::format("at most {} bytes long", kLongestText));
  return text;
}

Duration at_least(const Field& field, Duration shortest) {
  if (field.duration() < shortest) field.expected("at least " + format_duration(shortest));
  return field.duration();
}

std::optional<Duration> duration_or_never(const Field& field) {
  if (lower_case(trimmed(field.node().text)) == "never") return std::nullopt;
  if (!parse_duration(field.node().text)) field.expected("never, or a duration such as 30s or 10m");
  return at_least(field, std::chrono::milliseconds(100));
}

// Reads a list, or a comma-separated string as torchrun's flags have.
std::vector<Field> listed(const Field& field) {
  if (field.is(Kind::kList)) return field.items();
  std::vector<Field> items;
  for (const std::string& item : split(field.verbatim(), ','))
    items.push_back(field.with_text(item));
  return items;
}

std::string read_host(const Field& field, std::string_view text) {
  const bool is_bare_v6 = !text.starts_with('[') && text.find(':') != std::string_view::npos;
  const auto address =
      parse_address(fmt::format(fmt::runtime(is_bare_v6 ? "[{}]:0" : "{}:0"), text));
  if (!address || address->host == "0.0.0.0" || address->host == "::" || parse_integer(text) ||
      (is_bare_v6 && std::ranges::count(text, ':') < 2))
    field.expected(R"(one host's name or address, such as "node1" or "10.0.0.1")");
  return address->host;
}

void read_endpoint(const Field& field, RendezvousSpec& rendezvous) {
  std::string text(trimmed(short_text(field)));
  const size_t colon = text.rfind(':');
  if (colon != std::string::npos && (text.find(':') == colon || text[colon - 1] == ']')) {
    const auto port = parse_integer(text.substr(colon + 1));
    if (!port || *port < 0 || *port > 65535)
      field.expected(R"("host:port" or "[v6]:port", with a port up to 65535)");
    rendezvous.port = static_cast<int>(*port);
    text.resize(colon);
  }
  if (!text.empty() || !rendezvous.port) rendezvous.host = read_host(field, text);
}

StreamChoice read_streams(const Field& field) {
  StreamChoice choice;
  if (field.verbatim().find(':') == std::string::npos) {
    choice.for_all = static_cast<int>(field.integer(0, 3));
    return choice;
  }
  for (const std::string& item : split(field.verbatim(), ',')) {
    const std::vector<std::string> pair = split(item, ':');
    if (pair.size() != 2) field.expected("0 to 3, or local ranks with those, as in 0:1,1:3");
    choice.by_local_rank[static_cast<int>(field.with_text(pair[0]).integer(0, kHighestLocalRank))] =
        static_cast<int>(field.with_text(pair[1]).integer(0, 3));
  }
  return choice;
}

}  // namespace

RestartSpec read_restart(const Field& field, const std::vector<std::string>& command) {
  field.allow_keys({"max", "backoff", "standby"});
  RestartSpec restart;
  if (const auto max = field["max"]) restart.max = static_cast<int>(max->integer(0, 1'000'000));
  if (const auto backoff = field["backoff"]) restart.backoff = backoff->duration();
  if (const auto standby = field["standby"]) {
    restart.standby = standby->boolean();
    if (restart.standby) require_plain_python(*standby, command);
  }
  return restart;
}

RendezvousSpec read_rendezvous(const Field& field, std::optional<int> nodes) {
  field.allow_keys({"endpoint", "node_rank", "id", "local_address", "timeout", "lost_after",
                    "last_call", "secret_file", "standalone"});
  RendezvousSpec rendezvous;
  if (const auto endpoint = field["endpoint"]) read_endpoint(*endpoint, rendezvous);
  if (const auto rank = field["node_rank"]) {
    rendezvous.node_rank = static_cast<int>(rank->integer(0, kMaxNodes - 1));
    if (nodes && rendezvous.node_rank >= nodes)
      rank->expected(fmt::format("below the number of nodes, which is {}", *nodes));
  }
  if (const auto id = field["id"]) rendezvous.id = as_utf8(short_text(*id));
  if (const auto address = field["local_address"])
    rendezvous.local_address = read_host(*address, trimmed(address->text()));
  if (const auto timeout = field["timeout"])
    rendezvous.timeout = at_least(*timeout, std::chrono::seconds(1));
  if (const auto lost = field["lost_after"])
    rendezvous.lost_after = at_least(*lost, std::chrono::seconds(1));
  if (const auto last_call = field["last_call"]) rendezvous.last_call = last_call->duration();
  if (const auto file = field["secret_file"]) rendezvous.secret_file = file->path();
  if (const auto standalone = field["standalone"]) {
    rendezvous.standalone = standalone->boolean();
    if (rendezvous.standalone && nodes > 1)
      standalone->fail(fmt::format("means one node, but the job has {}", nodes.value_or(0)));
  }
  return rendezvous;
}

KeepSpec read_keep(const Field& field) {
  field.allow_keys({"dir", "every"});
  KeepSpec keep;
  if (const auto folder = field["dir"]) keep.dir = folder->path();
  if (const auto every = field["every"]) {
    keep.every = duration_or_never(*every);
    if (keep.dir.empty()) every->fail("needs keep.dir, the folder for the checkpoints");
  }
  return keep;
}

StallSpec read_stall(const Field& field) {
  field.allow_keys(
      {"warn_after", "fail_after", "include_script", "fail_on_mismatch", "no_progress"});
  StallSpec stall;
  if (const auto warn = field["warn_after"]) stall.warn_after = duration_or_never(*warn);
  if (const auto fail = field["fail_after"]) stall.fail_after = duration_or_never(*fail);
  if (const auto script = field["include_script"]) stall.include_script = script->boolean();
  if (const auto mismatch = field["fail_on_mismatch"]) stall.fail_on_mismatch = mismatch->boolean();
  if (const auto idle = field["no_progress"]) {
    idle->allow_keys({"warn_after", "fail_after"});
    if (const auto warn = (*idle)["warn_after"])
      stall.no_progress.warn_after = duration_or_never(*warn);
    if (const auto fail = (*idle)["fail_after"])
      stall.no_progress.fail_after = duration_or_never(*fail);
  }
  return stall;
}

GuardSpec read_guard(const Field& field) {
  field.allow_keys({"non_finite", "replicas"});
  GuardSpec guard;
  if (const auto action = field["non_finite"])
    guard.non_finite = action->choice({"warn", "fail", "off"});
  if (const auto action = field["replicas"])
    guard.replicas = action->choice({"warn", "fail", "off"});
  return guard;
}

ConsoleSpec read_console(const Field& field) {
  field.allow_keys({"local_ranks", "redirects", "tee", "prefix", "terminal"});
  ConsoleSpec console;
  if (const auto ranks = field["local_ranks"]) {
    for (const Field& rank : listed(*ranks))
      console.local_ranks.insert(static_cast<int>(rank.integer(0, kHighestLocalRank)));
  }
  if (const auto redirects = field["redirects"]) console.redirects = read_streams(*redirects);
  if (const auto tee = field["tee"]) console.tee = read_streams(*tee);
  if (const auto prefix = field["prefix"]) console.prefix = short_text(*prefix);
  if (const auto terminal = field["terminal"])
    console.terminal = terminal->choice({"auto", "always", "never"});
  return console;
}

LogsSpec read_logs(const Field& field) {
  field.allow_keys({"max_size", "max_files"});
  LogsSpec logs;
  if (const auto size = field["max_size"]) {
    logs.max_bytes = parse_size(size->node().text);
    if (logs.max_bytes.value_or(0) < 1024)
      size->expected("a size of at least 1 KiB, such as 100MiB or 2GB");
  }
  if (const auto files = field["max_files"])
    logs.max_files = static_cast<int>(files->integer(1, 1000));
  return logs;
}

MetricsSpec read_metrics(const Field& field) {
  field.allow_keys({"listen", "per_bucket", "device_timing", "discovery_dir", "linger", "push"});
  MetricsSpec metrics;
  if (const auto folder = field["discovery_dir"]) {
    metrics.discovery_dir = folder->path();
    metrics.listen.host = "0.0.0.0";
  }
  if (const auto listen = field["listen"]) metrics.listen = listen->address();
  if (const auto per_bucket = field["per_bucket"]) metrics.per_bucket = per_bucket->boolean();
  if (const auto timing = field["device_timing"])
    metrics.device_timing = timing->choice({"auto", "off"}) == "auto";
  if (const auto linger = field["linger"]) metrics.linger = linger->duration();
  if (const auto push = field["push"]) {
    metrics.push = trimmed(push->text());
    // The message leaves out the URL, which may hold a password.
    if (!metrics.push.starts_with("http://") && !metrics.push.starts_with("https://"))
      push->fail("must be a Pushgateway's URL, such as http://gateway:9091");
  }
  return metrics;
}

std::set<int> read_stop_signals(const Field& field) {
  std::set<int> signals;
  for (const Field& item : listed(field)) {
    const int signal = signal_named(item.text()).value_or(0);
    if (std::ranges::count(kBatchSignals, signal) == 0)
      item.expected("one of HUP, INT, QUIT, TERM, USR1, USR2, ALRM, XCPU and URG");
    signals.insert(signal);
  }
  return signals;
}

}  // namespace ddpd::config
