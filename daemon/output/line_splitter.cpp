#include "daemon/output/line_splitter.hpp"

#include <algorithm>

namespace ddpd {

void LineSplitter::feed(std::string_view bytes, const Emit& emit) {
  while (!bytes.empty()) {
    const size_t text =
        std::ranges::find_if(bytes, [](char c) { return c == '\n' || c == '\r'; }) - bytes.begin();
    if (text == 0) {
      after_return_ = bytes.front() == '\r';
      if (!after_return_) end_line('\n', emit);
      bytes.remove_prefix(1);
      continue;
    }
    if (after_return_) end_line('\r', emit);
    if (line_.size() == kLongestLine) end_line('\n', emit);
    const size_t taken = std::min(text, kLongestLine - line_.size());
    line_ += bytes.substr(0, taken);
    bytes.remove_prefix(taken);
  }
}

void LineSplitter::finish(const Emit& emit) {
  if (!line_.empty()) end_line('\n', emit);
}

void LineSplitter::end_line(char end, const Emit& emit) {
  if (end == '\n' || !line_.empty()) emit(line_, end);
  line_.clear();
  if (line_.capacity() > kLongestLine / 64) line_.shrink_to_fit();
  after_return_ = false;
  redrawn_ = end == '\r';
}

}  // namespace ddpd
