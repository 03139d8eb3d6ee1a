#include "daemon/service/service.hpp"

#include <spdlog/spdlog.h>

#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "daemon/control/job_requests.hpp"
#include "daemon/control/socket.hpp"

namespace ddpd {
namespace {

constexpr std::ptrdiff_t kMostLiveJobs = 10'000;

}  // namespace

Service::Service(const std::function<DaemonSpec()>& read_spec)
    : spec_(read_spec()),
      lock_(spec_.state_dir),
      services_(lock_.processes.get()),
      frontage_(services_, spec_.listen,
                {.stop = [this](int signal) { return shut_down(signal); },
                 .kill = [this] { scheduler_.for_each_job(&Job::request_kill); },
                 .notify =
                     [this](int signal) {
                       scheduler_.for_each_job([signal](Job& job) { job.notify(signal); });
                     },
                 .read =
                     [this, read_spec] {
                       const DaemonSpec spec = read_spec();
                       return [this, spec, folder = JobsFolder::read(spec)] {
                         return reconfigure(spec, folder);
                       };
                     }}),
      ledger_(services_.loop, spec_.state_dir, frontage_.metrics()),
      pruner_(services_.loop, spec_, ledger_, frontage_.metrics(), [this] { on_change(); }),
      scheduler_({services_, spec_, ledger_, pruner_, frontage_.metrics(),
                  frontage_.metrics_address(), [this] { on_change(); }}),
      errands_(services_.loop) {}

void Service::run() {
  const auto socket = spec_.socket.empty() ? control::new_socket_path(true) : spec_.socket;
  try {
    control_ = std::make_unique<control::Server>(
        services_, frontage_.metrics(), socket,
        [this](const control::Request& request, const control::Reply& reply) {
          answer(request, reply);
        });
  } catch (const std::system_error& error) {
    throw UsageError("socket: " + printable(error.what()));
  }
  frontage_.note_configuration(take_folder(JobsFolder::read(spec_)));
  spdlog::info("serving at {}; metrics at http://{}/metrics", printable(socket.string()),
               frontage_.metrics_address().text());
  frontage_.systemd().ready();
  services_.loop.run();
  ledger_.flush();
}

std::vector<std::string> Service::reconfigure(DaemonSpec spec, const JobsFolder& folder) {
  if (std::tie(spec.state_dir, spec.socket, spec.listen) !=
      std::tie(spec_.state_dir, spec_.socket, spec_.listen))
    return {
        "state_dir, socket and metrics.listen change only when the service starts; the running "
        "configuration stays in force"};
  spec_ = std::move(spec);
  scheduler_.reconfigure();
  return take_folder(folder);
}

std::vector<std::string> Service::take_folder(const JobsFolder& folder) {
  std::vector<std::string> problems = folder.problems;
  for (const JobsFolder::File& file : folder.valid) {
    if (const std::string problem = take_file(file); !problem.empty())
      problems.push_back(printable((spec_.jobs_dir / file.entry.file.name).string()) + ": " +
                         problem);
  }
  pruner_.set_job_files(folder.names);
  pruner_.sweep();
  scheduler_.schedule();
  return problems;
}

// Returns what keeps the file from being in force.
std::string Service::take_file(const JobsFolder::File& file) {
  const JobFile& now = file.entry.file;
  Entry* known = ledger_.last([&](const Entry& entry) { return entry.file.name == now.name; });
  if (known == nullptr || (known->has_ended() && known->file.digest != now.digest &&
                           known->file.refused_digest != now.digest)) {
    if (ledger_.may_have_lost(file.modified))
      return "it may have run already, as the job whose state is damaged; to run it, touch the "
             "file and reload";
    const std::string refusal = why_refused(file.entry);
    if (refusal.empty()) ledger_.save(ledger_.add(file.entry));
    return refusal;
  }
  due_hooks_.erase(known->id);
  if (known->has_ended() || (known->file.digest == now.digest && known->file.hook == now.hook))
    return "";

  if (scheduler_.is_waiting(*known) && known->attempts == 0) {
    if (known->name != file.entry.name) return "a queued job cannot be renamed; stop it first";
    spdlog::info("queued job {} has changed with its file", in_quotes(known->name));
    known->take_job_of(file.entry);
    ledger_.save(*known);
    return "";
  }
  if (known->file.hook != now.hook) due_hooks_[known->id] = file.plan;
  if (known->file.digest == now.digest) return "";
  known->file.refused_digest = now.digest;
  ledger_.save(*known);
  return "only `hook` can change once a job has started; for the rest, stop the job and submit the "
         "file";
}

// A job that is about to start or resume gets its turn once it runs.
void Service::request_due_hooks() {
  std::erase_if(due_hooks_, [this](const auto& due) {
    const uint64_t id = due.first;
    const Plan& plan = due.second;
    Job* job = scheduler_.job_of(id);
    if (job == nullptr) return !ledger_.entries().contains(id) || ledger_.entries()[id].has_ended();
    job->switch_hook(plan, std::nullopt, [this, id, plan](const Switcher::Outcome& outcome) {
      Entry& entry = ledger_.entries().at(id);
      if (outcome.is_refused)
        frontage_.note_configuration({printable(entry.file.name) + ": its hook is not in force"});
      if (!outcome.refusal.empty()) return;
      entry.file.hook = JobFile::hook_of(plan);
      ledger_.save(entry);
    });
    return true;
  });
}

std::string Service::why_refused(const Entry& entry) {
  const std::string job = "job " + in_quotes(entry.name);
  if (scheduler_.is_shutting_down()) return "the service is stopping";
  if (ledger_.last([&](const Entry& other) {
        return !other.has_ended() && other.name == entry.name;
      }) != nullptr)
    return job + " is already queued or running; stop it, or give this one another `name`";
  if (std::ranges::count_if(ledger_.entries(), [](const auto& other) {
        return !other.second.has_ended();
      }) >= kMostLiveJobs)
    return fmt::format("the queue is full, with {} jobs", kMostLiveJobs);
  const std::string never = scheduler_.why_never(entry.need);
  return never.empty() ? "" : job + " could never start: " + never;
}

void Service::answer(const control::Request& request, const control::Reply& reply) {
  const std::string& command = request.command;
  if (command == "status") {
    reply.send(status(request));
  } else if (command == "submit") {
    submit(request, reply);
  } else if (command == "reload") {
    frontage_.reload(reply);
  } else if (command == "stop") {
    stop(live_entry(request.job), request, reply);
  } else if (command == "switch-hook") {
    Job* job = scheduler_.job_of(live_entry(request.job).id);
    if (job == nullptr)
      throw std::runtime_error("the job is still queued; stop it, and submit it with that hook");
    control::switch_hook(*job, request, reply);
  } else {
    control::unknown_command(request);
  }
}

void Service::submit(const control::Request& request, const control::Reply& reply) {
  const auto entry =
      std::make_shared<Entry>(Entry{.yaml = request.yaml, .environment = request.environment});
  errands_.run([entry] { *entry = Entry::of(entry->read_spec(), entry->environment); },
               [this, entry, reply](const std::string& error) {
                 const std::string refusal = error.empty() ? why_refused(*entry) : error;
                 const bool is_the_files_fault =
                     !error.empty() || !scheduler_.why_never(entry->need).empty();
                 refusal.empty() ? admit(std::move(*entry), reply)
                                 : reply.refuse(refusal, is_the_files_fault ? 2 : 1);
               });
}

// The client hears that a job is accepted only once a crash could not lose it.
void Service::admit(Entry entry, const control::Reply& reply) {
  const Entry& added = ledger_.add(std::move(entry));
  scheduler_.hold(added.id, true);
  ledger_.save_once(added, [this, reply, id = added.id](const std::string& error) {
    scheduler_.hold(id, false);
    if (!ledger_.entries().contains(id)) {
      reply.refuse("the job was stopped");
    } else if (Entry& saved = ledger_.entries()[id]; error.empty() || saved.has_ended()) {
      scheduler_.schedule();
      reply.send(saved.status());
    } else {
      ledger_.forget(id);
      reply.refuse("the job is not accepted: " + printable(error));
    }
  });
}

void Service::stop(Entry& entry, const control::Request& request, const control::Reply& reply) {
  if (Job* job = scheduler_.job_of(entry.id)) {
    control::stop(*job, request, reply);
    entry.is_told_to_stop = true;
    ledger_.save(entry);
  } else {
    scheduler_.cancel(entry);
    reply.send({{"message", "job " + in_quotes(entry.name) + " was taken out of the queue"}});
  }
}

Json Service::status(const control::Request& request) {
  const std::string& name = request.job;
  Json daemon = control::daemon_status("serve", frontage_.metrics_address());
  daemon["runs_dir"] = spec_.runs_dir.string();
  Json jobs = Json::array();
  for (const auto& [id, entry] : ledger_.entries()) {
    if (!name.empty() && entry.name != name) continue;
    Json& status = jobs.emplace_back(entry.status());
    if (const Job* job = scheduler_.job_of(id))
      status.update(control::live_status(*job, request.with_ranks));
  }
  return {{"daemon", daemon}, {"jobs", jobs}};
}

Entry& Service::live_entry(const std::string& name) {
  Entry* entry = ledger_.last([&](const Entry& other) { return other.name == name; });
  if (entry == nullptr) throw UsageError("there is no job " + in_quotes(name));
  if (entry->has_ended()) throw std::runtime_error("job " + in_quotes(name) + " has already ended");
  return *entry;
}

Duration Service::shut_down(int signal) {
  Duration grace{};
  scheduler_.for_each_job(
      [&grace](const Job& job) { grace = std::max(grace, job.spec().stop_grace); });
  scheduler_.shut_down(signal);
  return grace;
}

void Service::on_change() {
  request_due_hooks();
  std::map<std::string, uint64_t> jobs;
  for (const std::string_view state : kJobStates) jobs[std::string(state)] = 0;
  for (const auto& [id, entry] : ledger_.entries())
    ++jobs[std::string(kJobStates[static_cast<size_t>(entry.state)])];
  frontage_.systemd().status(
      fmt::format("jobs: {} running, {} queued", jobs["running"], jobs["queued"]));
  frontage_.metrics().update([&jobs](DaemonFacts& facts) { facts.jobs = std::move(jobs); });
  if (scheduler_.is_shutting_down() && scheduler_.is_idle()) services_.loop.stop();
}

}  // namespace ddpd
