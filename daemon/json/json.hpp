#pragma once

#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>

#include "common/duration.hpp"

namespace ddpd {

using Json = nlohmann::ordered_json;

/// Never throws: bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& json, int indent = -1);

/// In linear time. It throws Json::exception, which quotes none of the text, also for nesting that
/// is deeper than any of ours and could exhaust the stack.
Json parse_shallow(std::string_view text);

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

/// Null for an empty text or for 0, and back.
template <typename Value>
Json null_if_none(const Value& value) {
  return value != Value() ? Json(value) : Json();
}

template <typename Value>
Value none_if_null(const Json& json) {
  return json.is_null() ? Value() : json.get<Value>();
}

/// Of a number of seconds, whatever that is.
inline Duration duration_in(const Json& seconds) {
  return from_seconds(std::clamp(seconds.get<double>(), 0.0, 1e9));
}

}  // namespace ddpd
