// From a Job's result to its end: its last files and words, and those who are to hear of it.
#include "common/text.hpp"
#include "daemon/job/job.hpp"
#include "daemon/report/findings.hpp"
#include "daemon/report/latencies.hpp"
#include "daemon/report/report.hpp"
#include "metrics/export/push.hpp"

namespace ddpd {

void Job::finish(int exit_code, int stop_signal, bool blames_process) {
  switcher_->leave_attempt("the job has ended");
  alarm_.cancel();
  held_signals_due_.cancel();
  save_.cancel();
  standby_due_.cancel();
  standby_.reset();
  clear_attempt();
  record_.exit_code = exit_code;
  record_.stop_signal = stop_signal;
  record_.seconds = seconds();
  metrics_->update([exit_code](JobFacts& facts) { facts.exit_code = exit_code; });
  const JobSnapshot last = metrics_source()();
  record_.workers = last.workers;
  writer_.save_metrics(metrics_source());
  writer_.job_ended(record_);

  const bool has_run = !members_.empty();
  for (const std::string& finding : has_run ? findings(last) : std::vector<std::string>())
    log().warn("{}", finding);
  if (sinks_.console != nullptr) {
    if (const std::string table = latency_table(record_); !table.empty())
      sinks_.console->announce(STDOUT_FILENO, table);
  }
  // One node of many does not know the others' ranks.
  if (record_.nodes == 1) {
    for (const std::string& line : verdict_of(record_, Diagnosis(record_))) log().info("{}", line);
  }
  if (blames_process && record_.root_cause) log().error("{}", ddpd::describe(*record_.root_cause));
  if (!record_.error.empty()) log().error("{}", record_.error);
  log().info("{}{}", describe_end(record_),
             folder() ? "; logs and metrics are in " + printable(folder().root().string()) : "");

  if (has_run && stop_signal == 0) linger_until_ = now() + spec().metrics.linger;
  if (has_run && !spec().metrics.push.empty()) push_metrics();
  if (membership_) {
    ++last_errands_;
    membership_->leave(is_stepping_out_ ? "its service has stopped" : "its daemon has ended",
                       !is_stepping_out_, [this] {
                         --last_errands_;
                         wind_up();
                       });
  }
  wind_up();
}

void Job::push_metrics() {
  ++last_errands_;
  errands_.run([module = context_.services.layout.pusher(), url = spec().metrics.push,
                source = metrics_source(),
                node = share().node] { push_to_gateway(module, url, source(), node); },
               [this](const std::string& error) {
                 if (!error.empty()) log().warn("metrics.push: {}", printable(error));
                 --last_errands_;
                 wind_up();
               });
}

void Job::wind_up() {
  winding_up_.cancel();
  if (last_errands_ > 0) return;
  if (!*is_end_scraped_ && now() < linger_until_) {
    winding_up_.once(std::chrono::milliseconds(50));
    return;
  }
  if (!*is_end_scraped_ && linger_until_ != Time() && spec().metrics.linger > Duration())
    log().warn("nobody scraped the job's last metrics within metrics.linger ({})",
               exact(spec().metrics.linger));
  writer_.withdraw_target();
  disk_patience_.every(std::chrono::seconds(1));
  errands_.run_on(
      disk_, 0, [] {},
      [this](const std::string& /*error*/) {
        if (disk_patience_.is_set()) end();
      });
}

void Job::end() {
  disk_patience_.cancel();
  for (const Callback& waiter : std::exchange(waiters_, {})) waiter();
  const Callback on_end = listener_.on_end;
  on_end();
}

}  // namespace ddpd
