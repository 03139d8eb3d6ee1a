#pragma once

// The environment variables through which the daemon configures its workers and parameter servers.
namespace ddpd::variable {

// The job's HookSpec. Each option has a variable of its own: the prefix, then the option's name.
inline constexpr const char* kHook = "DDPD_HOOK";
inline constexpr const char* kHookOptionPrefix = "DDPD_HOOK_OPTION_";
inline constexpr const char* kScriptHook = "DDPD_SCRIPT_HOOK";

// Shared memory, in the form that map_inherited() takes.
inline constexpr const char* kRegion = "DDPD_REGION";
inline constexpr const char* kControlBlock = "DDPD_CONTROL_BLOCK";
inline constexpr const char* kRankSlot = "DDPD_RANK_SLOT";  // the worker's index in that block

// The store at which workers find the parameter servers, and a server's own number.
inline constexpr const char* kServerHost = "DDPD_SERVER_HOST";
inline constexpr const char* kServerPort = "DDPD_SERVER_PORT";
inline constexpr const char* kServerIndex = "DDPD_SERVER_INDEX";

inline constexpr const char* kBackend = "DDPD_BACKEND";
inline constexpr const char* kWorkdir = "DDPD_WORKDIR";
inline constexpr const char* kPerBucket = "DDPD_PER_BUCKET";  // set under metrics.per_bucket
inline constexpr const char* kNoDeviceTiming = "DDPD_NO_DEVICE_TIMING";
inline constexpr const char* kNoFiniteCheck = "DDPD_NO_FINITE_CHECK";
inline constexpr const char* kNoReplicaCheck = "DDPD_NO_REPLICA_CHECK";
inline constexpr const char* kStackFile = "DDPD_STACK_FILE";  // where a stalled worker dumps stacks
inline constexpr const char* kStandby = "DDPD_STANDBY";       // the descriptor that releases it

}  // namespace ddpd::variable
