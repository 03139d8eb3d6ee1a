#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/address.hpp"
#include "common/duration.hpp"

// The small languages inside YAML scalars. Each parser gives nothing for text that it cannot read.
namespace ddpd::config {

std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);

/// Seconds as a bare number, or numbers with falling units: 30, 0.5s, 1m30s, 250ms, 2d.
std::optional<Duration> parse_duration(std::string_view text);

/// Bytes as a bare number, or with a unit: 100MB and 100M are decimal, 100MiB is binary.
std::optional<uint64_t> parse_size(std::string_view text);

/// host:port, [v6]:port, :port for every interface, or a bare port for loopback.
std::optional<Address> parse_address(std::string_view text);

/// Splits at white space, with a shell's quotes and backslashes and none of its expansions.
std::optional<std::vector<std::string>> split_words(std::string_view text);

/// The reverse of split_words().
std::string join_words(const std::vector<std::string>& words);

}  // namespace ddpd::config
