#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ddpd {

std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);

/// None for an empty text.
std::vector<std::string> split(std::string_view text, char separator);

/// `text` with each `from` replaced, but not within a replacement.
std::string replaced(std::string text, std::string_view from, std::string_view to);

/// Three significant digits in a fitting decimal unit: "1.25 MB".
std::string rounded_bytes(double bytes);

/// The first few, and how many more there are.
std::string some_of(const std::vector<std::string>& names);

/// `text` with each byte that is not part of valid UTF-8 replaced by U+FFFD.
std::string as_utf8(std::string_view text);

/// `text` with control and invisible characters spelt out, safe to put on a terminal.
std::string printable(std::string_view text);

/// A user's value for a message: printable, in double quotes, and cut if it is very long.
std::string in_quotes(std::string_view text);

/// For text that may hold a secret by a slip, as in TOKEN=x: without what follows its first = or :.
std::string without_value(std::string_view text);

/// `the nearest is "a" (valid: a, b, c)`, or `did you mean "a"? ...` when that is close.
std::string suggestion(std::string_view word, const std::vector<std::string_view>& choices);

}  // namespace ddpd
