#include "daemon/coordinator/hook_tuner.hpp"

#include <gmock/gmock.h>

#include "config/hook_reader.hpp"
#include "tests/seeded.hpp"

namespace ddpd {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kTwoLossy = "{name: auto, allow: [bf16, int8]}";
constexpr const char* kOnProcessGroup = "{name: allreduce, transport: process_group}";
constexpr int kSeeds = 20;

// A job whose steps follow from its link and its hook, with noise. A switch takes a few steps.
class TunedJob {
 public:
  explicit TunedJob(const std::string& hook, int seed = 0)
      : TunedJob(TuningState::initial(config::parse_hook(hook)), seed) {}
  TunedJob(TuningState state, int seed)
      : tuner(std::move(state)), hook_(tuner.wanted()), random_(seeded(seed)) {}

  double compute = 0.1;
  double transfer = 0.4;  // of uncompressed gradients
  double overlap = 0.03;  // the part of that which backward hides
  double process_group_factor = 1;
  double lateness = 0;  // of a straggler
  double noise = 0.02;
  int pause_every = 0;
  std::string op = "gloo_dense_allreduce";
  std::map<std::string, double> errors{{"bf16", 0.002}, {"int8", 0.01}, {"powersgd", 0.8}};

  HookTuner tuner;
  std::vector<std::string> switches;
  std::map<std::string, int> steps_under;
  std::string log;

  void run(int steps) {
    for (int i = 0; i < steps; ++i) step();
  }
  void run_until_in_force(const std::string& hook) {
    for (int i = 0; i < 200 && in_force() != hook; ++i) step();
    ASSERT_EQ(in_force(), hook);
  }
  void fail(bool is_hook_to_blame = false) {
    tuner.on_failure(hook_, is_hook_to_blame);
    hook_ = tuner.state().choice;
    number_ = 0;
  }
  std::string in_force() const { return config::brief_yaml(hook_); }
  /// The hook in force, if the tuner has settled on it.
  std::string settled_on() const {
    const TuningState& state = tuner.state();
    return state.phase == TuningState::kSettled && state.choice == hook_ ? in_force() : "nothing";
  }

 private:
  void step() {
    // The share of the bytes that each hook sends, and its own work.
    static const std::map<std::string, std::pair<double, double>> costs{
        {"allreduce", {1, 0}},
        {"bf16", {0.5, 0.002}},
        {"int8", {0.25, 0.006}},
        {"powersgd", {0.001, 0.02}}};
    const bool is_compressing =
        hook_.name != "powersgd" || std::cmp_greater_equal(number_, hook_.integer("start_step"));
    auto [share, work] = costs.at(is_compressing ? hook_.name : "allreduce");
    if (hook_.text("transport") == "process_group") share *= process_group_factor;
    std::normal_distribution<double> jitter(1, noise);
    const double latency = (share * transfer * jitter(random_)) + work;
    const double exposed = std::max(latency - work - overlap, 0.0) + work;
    double busy = compute * jitter(random_);
    if (pause_every > 0 && number_ % pause_every == 0) busy += 5;

    JobStep job_step{number_++, {busy + exposed + lateness, exposed, busy, latency}};
    job_step.path.add(op);
    ++steps_under[hook_.name];
    if (errors.contains(hook_.name)) tuner.add_error(hook_, errors[hook_.name]);
    tuner.add(hook_, job_step);
    for (const TuningUpdate& update : tuner.take_updates()) log += update.text + "\n";
    if (number_ % 4 != 0 || tuner.wanted() == hook_) return;
    hook_ = tuner.wanted();
    switches.push_back(in_force());
  }

  HookSpec hook_;
  std::mt19937_64 random_;
  uint64_t number_ = 0;
};

TEST(HookTuner, FindsTheFastestHookWithin200StepsAndKeepsIt) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    TunedJob job(kTwoLossy, seed);
    job.noise = 0.05;
    job.run(200);
    ASSERT_EQ(job.settled_on(), "int8") << seed;
    job.run(1800);
    EXPECT_THAT(job.switches, ElementsAre("bf16", "int8", "allreduce", "int8")) << seed;
    EXPECT_THAT(job.log, testing::ContainsRegex("has chosen int8.*under bf16.*hook: int8\n"));
  }
}

TEST(HookTuner, TriesNothingThatCannotWinAndSaysWhy) {
  for (const auto& [hook, op, transfer, words] :
       std::vector<std::tuple<const char*, const char*, double, const char*>>{
           {kTwoLossy, "shm_dense_allreduce", 0.4, "only through shared memory"},
           {kTwoLossy, "gloo_dense_allreduce", 0.02, "under 3% of a step"},
           {kTwoLossy, "gloo_sparse_allreduce", 0.4, "no dense gradients"},
           {"auto", "nccl_dense_allreduce", 0.4, "`allow` leaves no lossy one"}}) {
    TunedJob job(hook);
    job.op = op;
    job.transfer = transfer;
    job.run(5000);
    EXPECT_THAT(job.switches, testing::IsEmpty());
    EXPECT_THAT(job.log, HasSubstr(words));
    EXPECT_EQ(std::ranges::count(job.log, '\n'), 1) << job.log;
  }
}

TEST(HookTuner, TriesTheProcessGroupWhereThatIsAnotherPath) {
  for (const auto& [factor, winner] : {std::pair(0.7, kOnProcessGroup), {1.5, "allreduce"}}) {
    TunedJob job("auto");
    job.op = "two_level_dense_allreduce";
    job.process_group_factor = factor;
    job.run(200);
    EXPECT_EQ(job.switches.at(0), kOnProcessGroup);
    EXPECT_EQ(job.settled_on(), winner);
  }
}

TEST(HookTuner, DoesNotCompressHarderOnceCommunicationIsHidden) {
  TunedJob job("{name: auto, allow: [bf16, int8, powersgd]}");
  job.transfer = 0.05;
  job.run(200);
  EXPECT_THAT(job.switches, ElementsAre("bf16", "allreduce", "bf16"));
}

TEST(HookTuner, PrefersTheLessLossyHookWithinTheMargin) {
  TunedJob job(kTwoLossy);
  job.overlap = 0;
  job.transfer = 0.024;  // bf16 takes 114 ms, and int8 112 ms
  job.noise = 0.002;
  job.run(200);
  EXPECT_GT(job.steps_under["int8"], 0);
  EXPECT_EQ(job.settled_on(), "bf16");
}

TEST(HookTuner, CutsAClearlySlowerTrialShort) {
  TunedJob job(kTwoLossy);
  job.run(200);
  TuningState state = job.tuner.state();
  state.phase = TuningState::kMeasuring;
  TunedJob again(state, 1);
  again.run(200);
  EXPECT_EQ(again.settled_on(), "int8");
  EXPECT_EQ(again.tuner.state().trials.at(0).steps, 3);
}

TEST(HookTuner, FollowsALinkThatSlowsDownAndRecovers) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    TunedJob job(kTwoLossy, seed);
    for (const auto& [transfer, winner] :
         {std::pair(0.02, "allreduce"), {0.4, "int8"}, {0.02, "allreduce"}}) {
      job.transfer = transfer;
      job.run(200);
      ASSERT_EQ(job.settled_on(), winner) << seed << job.log;
    }
  }
}

TEST(HookTuner, DoesNotTryHooksThatSendMoreWhenTheLinkGetsSlower) {
  TunedJob job(kTwoLossy);
  job.run(200);
  job.switches.clear();
  job.transfer *= 4;
  job.run(1000);
  EXPECT_THAT(job.switches, testing::IsEmpty());
}

TEST(HookTuner, NoticesInTheEndARecoveryThatTheChosenHookHides) {
  TunedJob job("{name: auto, allow: [powersgd]}");
  job.run(200);
  ASSERT_EQ(job.settled_on(), "powersgd");
  job.transfer = 0.02;
  job.run(1500);
  EXPECT_EQ(job.settled_on(), "powersgd");
  job.run(20'000);
  EXPECT_EQ(job.settled_on(), "allreduce");
}

TEST(HookTuner, DoesNotCreditAHookWithAChangeDuringItsTrial) {
  TunedJob job(kTwoLossy);
  job.run_until_in_force("bf16");
  job.transfer = 0.02;
  job.run(100);
  EXPECT_EQ(job.settled_on(), "allreduce");
}

TEST(HookTuner, IgnoresPausesStragglersAndShortSlowdowns) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    TunedJob job(kTwoLossy, seed);
    job.transfer = 0.05;
    job.pause_every = 23;
    job.run(200);
    ASSERT_EQ(job.settled_on(), "bf16") << seed;
    job.switches.clear();
    for (int i = 0; i < 5; ++i) {
      job.lateness = 0.3;
      job.run(200);
      job.lateness = 0;
      job.transfer = 0.5;
      job.run(15);
      job.transfer = 0.05;
      job.run(100);
    }
    EXPECT_THAT(job.switches, testing::IsEmpty()) << seed;
  }
}

TEST(HookTuner, RepeatsTrialsThatAStragglerHasSpoiled) {
  TunedJob job(kTwoLossy);
  job.run_until_in_force("int8");
  job.lateness = 0.2;
  job.run_until_in_force("allreduce");
  job.lateness = 0;
  job.run(200);
  EXPECT_THAT(job.log, HasSubstr("a late rank disturbed the last trials"));
  EXPECT_EQ(job.settled_on(), "int8");
}

TEST(HookTuner, StopsFollowingALinkThatKeepsChanging) {
  TunedJob job(kTwoLossy);
  const auto switches_in = [&job](int periods) {
    job.switches.clear();
    for (int i = 0; i < 2 * periods; ++i) {
      job.transfer = i % 2 == 0 ? 0.4 : 0.02;
      job.run(150);
    }
    return job.switches.size();
  };
  EXPECT_LE(switches_in(10), 20);
  EXPECT_LE(switches_in(10), 4);
}

TEST(HookTuner, SeldomSwitchesBetweenHooksThatTieInNoisySteps) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    TunedJob job("{name: auto, allow: [bf16]}", seed);
    job.overlap = 0;
    job.transfer = 0.01;  // bf16 is faster by just the margin
    job.noise = 0.1;
    job.run(10'000);
    EXPECT_LE(job.switches.size(), 9) << seed << job.log;
  }
}

TEST(HookTuner, BansAHookWhoseErrorIsTooLargeInItsTrial) {
  TunedJob job("{name: auto, allow: [int8, powersgd], max_error: 0.05}");
  job.run(50'000);
  EXPECT_EQ(job.settled_on(), "int8");
  EXPECT_LE(job.steps_under["powersgd"], 4);
  EXPECT_THAT(job.log, HasSubstr("has banned powersgd: its compression error, 0.8, has"));
}

TEST(HookTuner, LeavesItsChoiceWhenTheErrorGrows) {
  TunedJob job("{name: auto, allow: [bf16, int8], max_error: 0.05}");
  job.run(500);
  ASSERT_EQ(job.settled_on(), "int8");
  job.errors["int8"] = 0.06;
  job.run(4);
  EXPECT_EQ(job.in_force(), "allreduce");
  job.errors["int8"] = 0.01;
  job.run(200);
  EXPECT_EQ(job.settled_on(), "bf16");
  EXPECT_THAT(job.tuner.state().banned, ElementsAre("int8"));
}

TEST(HookTuner, WaitsForPowerSgdsStartStepAlsoAfterARestart) {
  TunedJob job("{name: auto, allow: [{name: powersgd, start_step: 300}]}");
  job.run(300);
  EXPECT_THAT(job.switches, testing::IsEmpty());
  job.run(100);
  ASSERT_EQ(job.settled_on(), "{name: powersgd, start_step: 300}");
  job.switches.clear();
  job.fail();
  job.run(600);
  EXPECT_THAT(job.switches, testing::IsEmpty());
}

TEST(HookTuner, AnotherTunerContinuesFromTheStoredStateWithoutTrials) {
  TunedJob job(kTwoLossy);
  job.run(200);
  TunedJob resumed(tuning_state_from(as_json(job.tuner.state())), 1);
  resumed.run(1000);
  EXPECT_EQ(resumed.settled_on(), "int8");
  EXPECT_THAT(resumed.switches, testing::IsEmpty());
  resumed.transfer = 0.02;
  resumed.run(200);
  EXPECT_EQ(resumed.settled_on(), "allreduce");
}

TEST(HookTuner, AStoredChoiceMustBeAllowed) {
  Json stored = as_json(TuningState::initial(config::parse_hook(kTwoLossy)));
  stored["choice"] = "noop";
  EXPECT_THROW(tuning_state_from(stored), std::runtime_error);
}

TEST(HookTuner, BansAHookThatRaisesOrWhoseTrialsKeepFailing) {
  TunedJob job(kTwoLossy);
  job.run_until_in_force("bf16");
  job.fail(/*is_hook_to_blame=*/true);
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(job.in_force(), "allreduce");
    EXPECT_THAT(job.tuner.state().banned, ElementsAre("bf16"));
    job.run_until_in_force("int8");
    job.fail();
  }
  job.run(200);
  EXPECT_THAT(job.tuner.state().banned, ElementsAre("bf16", "int8"));
  EXPECT_EQ(job.settled_on(), "allreduce");
}

}  // namespace
}  // namespace ddpd
