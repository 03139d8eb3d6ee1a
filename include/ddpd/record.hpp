#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "ddpd/record.h"

namespace ddpd {

/// Opens a span, which becomes one observation of ddpd_span_duration_seconds{type, name}.
/// Many may be open under different keys. Misuse is counted and logged, never fatal.
inline void record_start(std::string_view type, std::string_view key, std::string_view name) {
  ddpd_record_start(type.data(), type.size(), key.data(), key.size(), name.data(), name.size());
}

/// Ends the span that is open under `type` and `key`, from any thread.
inline void record_end(std::string_view type, std::string_view key) {
  ddpd_record_end(type.data(), type.size(), key.data(), key.size());
}

/// A number is the same key as its decimal text.
void record_start(std::string_view type, std::integral auto key, std::string_view name) {
  record_start(type, std::to_string(key), name);
}

void record_end(std::string_view type, std::integral auto key) {
  record_end(type, std::to_string(key));
}

}  // namespace ddpd
