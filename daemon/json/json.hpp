#pragma once

#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>
#include <optional>

#include "common/duration.hpp"

namespace ddpd {

using Json = nlohmann::ordered_json;

/// Never throws: bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& json, int indent = -1);

using ItemTaker = std::function<void(const Json&)>;

/// In linear time. It throws Json::exception, which quotes none of the text, also for more depth or
/// more values than any of ours has. With `take`, the items of the root's lists go there one by
/// one, and neither stay in the result nor count together.
Json parse_shallow(std::string_view text, const ItemTaker& take = {});

/// Without the number that the library puts before its own.
std::string message_of(const std::exception& error);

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
