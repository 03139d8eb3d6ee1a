// What users and clients type.
#include "common/node_list.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/daemon_reader.hpp"
#include "config/hook_reader.hpp"
#include "config/job_reader.hpp"
#include "config/job_writer.hpp"
#include "config/overrides.hpp"
#include "daemon/control/request.hpp"
#include "daemon/json/json.hpp"
#include "tests/fuzz/targets.hpp"

namespace ddpd::fuzz {
namespace {

config::NodePtr document_of(std::string_view text) {
  return config::parse_document(text, {"job.yaml", "/usr"});
}

// A service keeps only the resolved form, so that must read back as the same job.
void read_and_read_back(const config::NodePtr& document) {
  const config::JobDefaults defaults{.inherited = {}};
  const JobSpec read = config::read_job(document, defaults);
  try {
    const std::string resolved = config::to_yaml(read);
    const JobSpec again = config::read_job(document_of(resolved), defaults);
    require(config::to_yaml(again) == resolved);
    require(again.command == read.command && again.env == read.env && again.name == read.name);
    require(Plan::decode(read.plan.encode()).options == again.plan.options);
  } catch (const UsageError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    require(false);
  }
}

void require_harmless(std::string_view message) { require(printable(message) == message); }

}  // namespace

// After the file, each NUL begins a --set.
void job(std::string_view input) try {
  const std::vector<std::string> parts = split(input, '\0');
  config::NodePtr document = document_of(parts.empty() ? "" : parts.front());
  for (size_t i = 1; i < parts.size(); ++i) document = config::with_override(document, parts[i]);
  if (config::describes_daemon(*document)) {
    config::read_daemon(document);
  } else {
    read_and_read_back(document);
  }
} catch (const UsageError& error) {
  require_harmless(error.what());
}

void values(std::string_view input) {
  if (const auto duration = config::parse_duration(input)) {
    const Duration again = config::parse_duration(exact(*duration)).value_or(Duration::max());
    require(*duration >= Duration() && abs(again - *duration) <= *duration / 1'000'000'000'000);
  }
  if (const auto address = config::parse_address(input))
    require(config::parse_address(address->text()) == address);
  if (const auto words = config::split_words(input))
    require(config::split_words(config::join_words(*words)) == words);
  require(config::parse_size(input) < uint64_t{1} << 62U);
  require(as_utf8(as_utf8(input)) == as_utf8(input));
  require_harmless(in_quotes(input));
}

void nodes(std::string_view input) {
  if (const auto names = expand_node_list(input)) {
    require(!names->empty() && names->size() <= kMostNodes);
    require(expand_node_list(names->back()) == std::vector{names->back()});
  }
  if (const auto counts = expand_counts(input))
    require(counts->size() <= kMostNodes && expand_counts(abridge_counts(*counts)) == counts);
}

void request(std::string_view input) {
  control::Request read;
  try {
    read = control::Request::parse(input);
  } catch (const Json::exception&) {
    return;
  }
  require(read.timeout >= Duration());
  try {
    if (read.command == "switch-hook") config::parse_hook(read.hook);
    if (read.command == "submit") read_and_read_back(document_of(read.yaml));
  } catch (const UsageError& error) {
    require_harmless(error.what());
  }
}

}  // namespace ddpd::fuzz
