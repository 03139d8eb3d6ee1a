#pragma once

#include <algorithm>

#include "daemon/cluster/site.hpp"
#include "daemon/report/json_forms.hpp"

// How the daemons of a job on several nodes agree.
//
// Node 0 hosts a c10d store, in which each daemon has a queue for an inbox. A Leader on node 0
// takes every decision. The nodes, node 0 too, write only to it, and it answers them, so that what
// a node sends and receives does not grow with their number. A message is a JSON object with a
// `kind`, and on its way to the Leader with the sender's inbox as `from`. Clocks differ, so times
// travel as ages.
//
//   To the Leader                                  From it
//   hello      who I am; repeated until answered   welcome, refusal, or beat for "ask again"
//   beat       I am alive                          beat, or dismissal if it gave the node up
//                                                  start    an attempt: share, ports and hook
//   standings  of my ranks that make no steps      stall    who is waited for, and what to do
//   failed     a process has, and I stop the rest  abandon  stop this attempt
//   stop       somebody has asked me to            stop
//   done       my workers are gone, and why        verdict  restart or end, and the root cause
//   switch     somebody asks for this hook         propose  ask your ranks
//   vote       my ranks agree, or one objects      decide
//   leave      go on without me
//
// A message that is not understood is dropped, with a warning.
namespace ddpd::cluster {

inline constexpr int kProtocol = 1;
inline constexpr const char* kLeaderInbox = "ddpd-leader";

inline Duration beat_period(const RendezvousSpec& rendezvous) {
  return std::min<Duration>(rendezvous.lost_after / 10, std::chrono::seconds(1));
}

/// Of the time by which a beat's timer is late: that in which the process was suspended, and so
/// could hear nobody.
inline Duration suspension_in(Duration lateness, const RendezvousSpec& rendezvous) {
  return lateness > 2 * beat_period(rendezvous) ? lateness : Duration();
}

}  // namespace ddpd::cluster
