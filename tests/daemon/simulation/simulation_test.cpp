#include <gtest/gtest.h>

#include "tests/daemon/simulation/cluster.hpp"
#include "tests/seeded.hpp"

namespace ddpd::simulation {
namespace {

// Cluster and Node have the rules that each schedule must keep. This also checks that the schedules
// have led to every kind of outcome.
void simulate(int nodes, int schedules, std::optional<int> min_nodes = std::nullopt) {
  Counts counts;
  for (int seed = 0; seed < schedules; ++seed) {
    auto random = seeded(seed);
    ASSERT_NO_THROW(Cluster(nodes, min_nodes, random, counts).run()) << "seed " << seed;
  }
  for (const char* what :
       {"successes", "failures", "stops", "restarts", "switches", "refusals", "handovers",
        "hooks in force already", "causes of kind exit", "causes of kind stall"})
    EXPECT_GT(counts[what], 0) << what;
  if (nodes < 64) {
    EXPECT_GT(counts["switches undone"], 0);
    EXPECT_GT(counts["automatic switches"], 0);
  }
  if (min_nodes) {
    EXPECT_GT(counts["growths"], 0);
    EXPECT_GT(counts["shrinkages"], 0);
  }
  if (nodes > 1) {
    EXPECT_GT(counts["causes of kind node_lost"], 0);
    EXPECT_GT(counts["lost messages"], 0);
  }
}

TEST(Simulation, OneNode) { simulate(1, 4000); }
TEST(Simulation, TwoNodes) { simulate(2, 5800); }
TEST(Simulation, OneToThreeNodes) { simulate(3, 1000, 1); }
TEST(Simulation, TwoToFourNodes) { simulate(4, 2000, 2); }
TEST(Simulation, SixtyFourNodes) { simulate(64, 200); }

}  // namespace
}  // namespace ddpd::simulation
