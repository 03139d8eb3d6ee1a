#pragma once

#include <optional>

#include "config/document.hpp"
#include "config/values.hpp"

namespace ddpd::config {

using Choices = std::vector<std::string_view>;

/// A value of a document under its dotted name. Every reader either returns a valid value or throws
/// a UsageError with the place, the name, what was typed and what would be right.
class Field {
 public:
  Field(NodePtr node, std::string name) : node_(std::move(node)), name_(std::move(name)) {}

  const Node& node() const { return *node_; }
  bool is(Node::Kind kind) const { return node_->kind == kind; }

  /// "<place>: <name> <problem>"
  [[noreturn]] void fail(std::string_view problem) const;

  /// "<place>: <name> must be <what>, but is <value>"
  [[noreturn]] void expected(std::string_view what) const;

  /// Whatever was typed, even if that is nothing or "null".
  std::string verbatim() const;
  std::string text() const;
  int64_t integer(int64_t min, int64_t max) const;
  double real(double min, double max) const;
  bool boolean() const;
  Duration duration() const;
  Address address() const;

  /// In any letter case.
  std::string choice(const Choices& choices) const;

  /// Absolute. A relative one starts at the folder of the file that holds it.
  std::filesystem::path path() const;

  std::vector<Field> items() const;

  /// A part of its text, under the same name and place.
  Field with_text(std::string text) const {
    return {std::make_shared<Node>(Kind::kScalar, node_->place, std::move(text)), name_};
  }

  /// Of a map whose keys are the user's own.
  std::vector<std::pair<std::string, Field>> entries() const;

  /// Requires a map with no keys but `known`. `what` is the word for them in a message.
  void allow_keys(const Choices& known, std::string_view what = "key") const;
  std::optional<Field> operator[](std::string_view key) const;

 private:
  void require_map() const;
  Field child(const Entry& entry) const;

  NodePtr node_;
  std::string name_;
};

}  // namespace ddpd::config
