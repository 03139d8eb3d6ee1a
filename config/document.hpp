#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// YAML as a tree in which every scalar is the text that was typed, so that 007 stays 007, and every
// node knows where it came from.
namespace ddpd::config {

inline constexpr size_t kMaxFileBytes = 1 << 20;
inline constexpr size_t kMaxDepth = 32;
inline constexpr size_t kMaxNodes = 100'000;

/// A file, or one --set.
struct Source {
  std::string name;
  std::filesystem::path folder;  // where its relative paths start
  bool has_lines = true;
};

struct Place {
  std::shared_ptr<const Source> source;
  int line = 1;

  /// Throws UsageError "<file>:<line>: <problem>".
  [[noreturn]] void fail(std::string_view problem) const;
};

struct Node;
using NodePtr = std::shared_ptr<const Node>;  // shared, so that an alias costs nothing

struct Entry {
  std::string key;
  Place place;
  NodePtr value;
};

struct Node {
  enum class Kind { kEmpty, kScalar, kList, kMap };

  Kind kind = Kind::kEmpty;
  Place place;
  std::string text;  // of an empty node: "null" or "~" if that was typed
  bool is_quoted = false;
  std::vector<NodePtr> items;
  std::vector<Entry> entries;
  bool lacks_colon = false;  // of a map's value, as in {a, b}

  const Entry* find(std::string_view key) const;
};

using Kind = Node::Kind;

/// Both throw UsageError.
NodePtr parse_document(std::string_view text, Source source);
NodePtr load_document(const std::filesystem::path& file);

}  // namespace ddpd::config
