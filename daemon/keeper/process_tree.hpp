#pragma once

#include <sys/types.h>

#include <map>
#include <vector>

namespace ddpd {

/// The live processes of this host at one moment, from /proc.
class ProcessTree {
 public:
  ProcessTree();

  std::vector<pid_t> children_of(pid_t parent) const;

  /// Parents come before their children.
  std::vector<pid_t> descendants_of(pid_t ancestor) const;

  /// Who below `ancestor` should get a signal such as USR1 so that it arrives once and kills
  /// nobody: the topmost processes that handle it. That passes over a wrapper, and spares a
  /// worker's children. Shells count only if nothing else does, since a shell holds a trap back
  /// until its command ends, and dies of a signal that it catches only to run its EXIT trap.
  std::vector<pid_t> handlers_of(int signal, pid_t ancestor) const;

 private:
  struct Process {
    pid_t pid;
    unsigned long caught;  // a bit for each of the first 31 signals
  };

  std::multimap<pid_t, Process> by_parent_;
};

}  // namespace ddpd
