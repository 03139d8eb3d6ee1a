#pragma once

#include "config/document.hpp"

namespace ddpd::config {

/// `document` with one --set KEY=VALUE applied. KEY is dotted, and VALUE is YAML; but a variable,
/// an address, a prefix and a `command` that is no list are taken as typed. Throws UsageError.
NodePtr with_override(const NodePtr& document, std::string_view assignment);

/// The same for a value that has been read.
NodePtr with_node(const NodePtr& document, std::string_view key, const NodePtr& value);

}  // namespace ddpd::config
