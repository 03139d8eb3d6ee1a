#pragma once

#include "config/document.hpp"

namespace ddpd::config {

/// `document` with one --set KEY=VALUE applied. KEY is dotted, and VALUE is YAML, except that it is
/// taken as typed for `command` and `env.NAME` unless it is a list. Throws UsageError.
NodePtr with_override(const NodePtr& document, std::string_view assignment);

/// The same for a value that has been read.
NodePtr with_node(const NodePtr& document, std::string_view key, const NodePtr& value);

}  // namespace ddpd::config
