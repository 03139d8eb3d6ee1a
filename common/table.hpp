#pragma once

#include <string>
#include <vector>

namespace ddpd {

using Row = std::vector<std::string>;

/// Aligned columns: the first `text_columns` to the left, the others to the right.
std::string render_table(const std::vector<Row>& rows, size_t text_columns);

}  // namespace ddpd
