#pragma once

#include "daemon/control/frontage.hpp"
#include "daemon/service/jobs_folder.hpp"
#include "daemon/service/scheduler.hpp"

namespace ddpd {

/// `ddpd serve`: takes jobs from its folder and its socket, and hands them to the Scheduler.
class Service {
 public:
  /// `read_spec` is called again for each reload, on another thread. Throws UsageError.
  explicit Service(const std::function<DaemonSpec()>& read_spec);

  /// Returns once it has been told to stop, and its jobs have.
  void run();

 private:
  std::vector<std::string> reconfigure(DaemonSpec spec, const JobsFolder& folder);
  std::vector<std::string> take_folder(const JobsFolder& folder);
  std::string take_file(const JobsFolder::File& file);
  void request_due_hooks();
  std::string why_refused(const Entry& entry);

  void answer(const control::Request& request, const control::Reply& reply);
  void submit(const control::Request& request, const control::Reply& reply);
  void admit(Entry entry, const control::Reply& reply);
  void stop(Entry& entry, const control::Request& request, const control::Reply& reply);
  Json status(const control::Request& request);
  Entry& live_entry(const std::string& name);

  Duration shut_down(int signal);
  void on_change();

  DaemonSpec spec_;
  StateLock lock_;
  Services services_;
  Frontage frontage_;
  Ledger ledger_;
  Pruner pruner_;
  Scheduler scheduler_;
  std::map<uint64_t, Plan> due_hooks_;  // changed in their files, by job
  Errands errands_;
  std::unique_ptr<control::Server> control_;
};

}  // namespace ddpd
