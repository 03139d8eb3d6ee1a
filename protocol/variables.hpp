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

// For ddpd.keep(). The memory is the node's, in the form that open_inherited() takes.
inline constexpr const char* kKeepMemory = "DDPD_KEEP_MEMORY";
inline constexpr const char* kKeepAttempt = "DDPD_KEEP_ATTEMPT";
inline constexpr const char* kKeepJob = "DDPD_KEEP_JOB";               // its name
inline constexpr const char* kKeepHandsOver = "DDPD_KEEP_HANDS_OVER";  // set if the job can restart
inline constexpr const char* kKeepDir = "DDPD_KEEP_DIR";
inline constexpr const char* kKeepEvery = "DDPD_KEEP_EVERY";  // in seconds
// A rank sets this one, for the workers of its DataLoaders.
inline constexpr const char* kKeepHoldsTerm = "DDPD_KEEP_HOLDS_TERM";

// For the store proxy: a second queue to read, if it is not empty.
inline constexpr const char* kPrivateQueue = "DDPD_PRIVATE_QUEUE";

inline constexpr const char* kBackend = "DDPD_BACKEND";
inline constexpr const char* kWorkdir = "DDPD_WORKDIR";
inline constexpr const char* kPerBucket = "DDPD_PER_BUCKET";  // set under metrics.per_bucket
inline constexpr const char* kNoDeviceTiming = "DDPD_NO_DEVICE_TIMING";
inline constexpr const char* kNoFiniteCheck = "DDPD_NO_FINITE_CHECK";
inline constexpr const char* kNoReplicaCheck = "DDPD_NO_REPLICA_CHECK";
inline constexpr const char* kStackFile = "DDPD_STACK_FILE";  // where a stalled worker dumps stacks
inline constexpr const char* kStandby = "DDPD_STANDBY";       // the descriptor that releases it

}  // namespace ddpd::variable
