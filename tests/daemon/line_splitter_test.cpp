#include "daemon/output/line_splitter.hpp"

#include <gmock/gmock.h>

#include "tests/seeded.hpp"

namespace ddpd {
namespace {

std::vector<std::string> lines_of(const std::vector<std::string>& chunks) {
  std::vector<std::string> lines;
  const LineSplitter::Emit emit = [&](std::string_view line, char end) {
    lines.push_back(std::string(line) + end);
  };
  LineSplitter splitter;
  for (const std::string& chunk : chunks) splitter.feed(chunk, emit);
  splitter.finish(emit);
  return lines;
}

TEST(LineSplitter, TellsRedrawsFromLineEnds) {
  EXPECT_THAT(lines_of({"a\r\n\n\r10%\r20%\nend"}),
              testing::ElementsAre("a\n", "\n", "10%\r", "20%\n", "end\n"));
}

TEST(LineSplitter, ShowsABarButNotHalfALine) {
  LineSplitter splitter;
  const LineSplitter::Emit ignore = [](std::string_view, char) {};
  splitter.feed("half a li", ignore);
  EXPECT_EQ(splitter.progress(), "");
  splitter.feed("ne\n\r10%\r20%", ignore);
  EXPECT_EQ(splitter.progress(), "20%");
}

TEST(LineSplitter, CutsAnEndlessLine) {
  const auto lines = lines_of({std::string((2 * LineSplitter::kLongestLine) + 1, 'x')});
  ASSERT_EQ(lines.size(), 3);
  EXPECT_EQ(lines[2], "x\n");
}

TEST(LineSplitter, WhereChunksEndMakesNoDifference) {
  auto random = seeded(3);
  for (int trial = 0; trial < 1000; ++trial) {
    std::string whole;
    std::vector<std::string> chunks(1);
    for (int i = 0; i < 30; ++i) {
      if (random() % 3 == 0) chunks.emplace_back();
      whole += "ab\r\n"[random() % 4];
      chunks.back() += whole.back();
    }
    ASSERT_EQ(lines_of(chunks), lines_of({whole}));
  }
}

}  // namespace
}  // namespace ddpd
