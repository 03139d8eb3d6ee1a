#include <fmt/format.h>

#include <sstream>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "daemon/report/json_forms.hpp"

namespace ddpd {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestFile = 1 << 30;

Json parse_stored(const std::string& text) {
  Json json = parse_shallow(text);
  if (json.at("format") != kRunFormat) {
    throw std::runtime_error(fmt::format("it has format {}, and this release of ddpd reads {}",
                                         printable(json["format"].dump()), kRunFormat));
  }
  return json;
}

void apply_event(const Json& event, RunRecord& run) {
  const std::string kind = event.at("event");
  run.seconds = event.at("elapsed");
  if (kind == "job_started") {
    run.name = event.at("name");
    run.hook = event.at("hook");
    run.world_size = event.at("world_size");
  } else if (kind == "attempt_started") {
    run.attempts = event.at("attempt").get<int>() + 1;
    run.exit_code.reset();  // a service has resumed it
    run.stop_signal = 0;
  } else if (kind == "hook_switched") {
    run.hook = event.at("hook");
  } else if (kind == "attempt_failed") {
    run.root_cause = root_cause_from(event.at("root_cause"));
  } else if (kind == "job_ended") {
    run.exit_code = event.at("exit_code").get<int>();
    run.stop_signal = event.value("stop_signal", 0);
  }
}

void read_node(const fs::path& node, RunRecord& run) {
  std::string place = (node / kEventsFile).string();
  try {
    std::istringstream lines(read_file(place, kLargestFile));
    int number = 0;
    // A last line with no end is still being written, or was cut by a crash.
    for (std::string line; std::getline(lines, line) && !lines.eof();) {
      place = fmt::format("{}:{}", (node / kEventsFile).string(), ++number);
      apply_event(parse_stored(line), run);
    }
    place = node / kMeasurementsFile;
    if (fs::exists(place))
      run.workers = workers_from(parse_stored(read_file(place, kLargestFile)).at("workers"));
  } catch (const std::system_error& error) {
    throw UsageError(printable(error.what()));
  } catch (const std::exception& error) {
    throw UsageError(printable(fmt::format("{}: cannot be read: {}", place, error.what())));
  }
}

}  // namespace

RunRecord read_run(const fs::path& folder) {
  for (const fs::path& candidate : {folder, folder / "latest"}) {
    if (std::error_code ignored; !is_directory(candidate / "node-0", ignored)) continue;
    RunRecord run;
    read_node(candidate / "node-0", run);
    return run;
  }
  throw UsageError(in_quotes(folder.string()) + " is not a run's folder, such as ddpd-runs/latest");
}

}  // namespace ddpd
