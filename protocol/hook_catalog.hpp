#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>
#include <string_view>

// The names and options of the built-in hooks. The daemon validates jobs against this table, and
// registry.cpp expects one factory for each row.
namespace ddpd::catalog {

enum class Type {
  kChoice,
  kInteger,
  kReal,
  kImport,     // "module:name"
  kArguments,  // a map of names to plain values, which workers get as a JSON object
};

struct Option {
  std::string_view name;
  Type type;
  std::string_view fallback;
  std::string_view help;
  std::span<const std::string_view> choices;
  double min = 0;
  double max = 0;
  bool required = false;
};

struct Entry {
  std::string_view name;
  bool lossy;  // true also if that depends on the options
  std::string_view summary;
  std::span<const Option> options;
  std::string_view warning;          // logged when a job starts
  std::string_view lost_at_restart;  // state that no checkpoint of the script holds
};

// clang-format off
inline constexpr std::array<std::string_view, 3> kTransports{"auto", "shm", "process_group"};
inline constexpr Option kTransport{
    "transport", Type::kChoice, "auto",
    "auto is shared memory among the CPU ranks of each host.", kTransports};

inline constexpr Option kServers{
    "servers", Type::kInteger, "1", "Server processes, which share the gradients out.", {}, 1, 64};
inline constexpr std::array<std::string_view, 2> kReduceModes{"batch", "on_arrival"};
inline constexpr Option kReduce{
    "reduce", Type::kChoice, "batch",
    "batch adds in rank order, and is reproducible; on_arrival adds at once.", kReduceModes};

inline constexpr std::array kTransportOnly{kTransport};
inline constexpr std::array kRpcOptions{
    kServers, kReduce,
    Option{"transport", Type::kChoice, "auto",
           "auto is shared memory among the processes of one host.", kTransports}};

inline constexpr std::array kPowerSgdOptions{
    Option{"rank", Type::kInteger, "4", "Rank of each matrix's approximation.", {}, 1, 256},
    Option{"start_step", Type::kInteger, "10", "Steps before it are not compressed.", {}, 0, 1e9},
    Option{"min_compression_rate", Type::kReal, "2",
           "A matrix that would not shrink by more than this is sent whole.", {}, 1, 1e6},
    Option{"seed", Type::kInteger, "0", "Of the first, random factors.", {}, 0, 4294967295},
    kTransport};

inline constexpr std::array kPythonOptions{
    Option{.name = "function", .type = Type::kImport,
           .help = "Takes (state, bucket), and returns a future.", .required = true},
    Option{"state", Type::kImport, "", "The state, or a class or function that makes it."},
    Option{"state_args", Type::kArguments, "", "Keyword arguments for that class or function."}};

inline constexpr std::array kHooks{
    Entry{"allreduce", false, "Averages over the model's group.", kTransportOnly},
    Entry{"hybrid", false, "Dense buckets on the model's group, sparse ones on a Gloo group."},
    Entry{"rpc", false, "Parameter servers average all buckets.", kRpcOptions},
    Entry{"sparse_rpc", false, "Sparse buckets as rpc, dense ones as allreduce.", kRpcOptions},
    Entry{"fp16", true, "Sends dense gradients as float16.", kTransportOnly},
    Entry{"bf16", true, "Sends dense gradients as bfloat16.", kTransportOnly},
    Entry{"int8", true, "Sends dense gradients as bytes, with error feedback.", kTransportOnly,
          "", "error feedback"},
    Entry{"powersgd", true, "Sends low-rank factors of each matrix, with error feedback.",
          kPowerSgdOptions, "", "error feedback, warm start and step count"},
    Entry{"python", true, "Runs and times any importable Python hook; as lossy as that is.",
          kPythonOptions, "", "Python state"},
    Entry{"noop", true, "Sends nothing: the bound for measuring communication's cost.", {},
          "hook noop sends no gradients, so the replicas will drift apart; use it only to measure"},
};
// clang-format on

/// The row of hook `name`. An unknown name is an error, at compile time where that is possible.
constexpr size_t index_of(std::string_view name) {
  const auto* found = std::ranges::find(kHooks, name, &Entry::name);
  if (found == kHooks.end()) throw std::invalid_argument("the catalogue has no such hook");
  return found - kHooks.begin();
}

constexpr const Entry& entry_of(std::string_view name) { return kHooks[index_of(name)]; }

}  // namespace ddpd::catalog
