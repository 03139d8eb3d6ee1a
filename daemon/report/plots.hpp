#pragma once

#include "daemon/report/diagnosis.hpp"

// Inline SVG for the report's page, whose style sheet has their classes.
namespace ddpd {

/// For the text of an element, or a quoted attribute.
std::string as_html(std::string_view text);

std::string plot_ranks(const Diagnosis& diagnosis);
std::string plot_course(const Diagnosis& diagnosis, const std::vector<Turn>& turns);
/// It must not be empty.
std::string plot_distribution(const Distribution& distribution);

}  // namespace ddpd
