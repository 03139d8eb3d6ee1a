#include "config/auto_hook.hpp"

#include <gmock/gmock.h>

#include "common/usage_error.hpp"
#include "config/hook_reader.hpp"
#include "config/job_reader.hpp"
#include "config/job_writer.hpp"

namespace ddpd::config {
namespace {

std::vector<std::string> candidates_of(const std::string& hook) {
  std::vector<std::string> names;
  std::ranges::transform(AutoHook::of(parse_hook(hook)).candidates(), std::back_inserter(names),
                         brief_yaml);
  return names;
}

JobSpec job_with(const std::string& keys) {
  return read_job(parse_document("command: sh\n" + keys, {"job.yaml", "/usr"}), {});
}

TEST(AutoHook, IsLosslessByDefault) {
  for (const char* hook : {"auto", "{name: auto}", "{name: auto, allow: []}"}) {
    EXPECT_EQ(brief_yaml(parse_hook(hook)), "auto");
    EXPECT_THAT(candidates_of(hook),
                testing::ElementsAre("allreduce", "{name: allreduce, transport: process_group}"));
  }
}

TEST(AutoHook, OrdersTheAllowedHooksByTheirLoss) {
  EXPECT_THAT(
      candidates_of("{name: auto, allow: [powersgd, INT8, {name: powersgd, rank: 8}, bf16, int8]}"),
      testing::ElementsAre("allreduce", testing::_, "bf16", "int8", "{name: powersgd, rank: 8}",
                           "powersgd"));
  EXPECT_EQ(parse_hook("{name: auto, allow: int8}"), parse_hook("{name: auto, allow: [int8]}"));
}

TEST(AutoHook, IsReadBackAsItWasWritten) {
  const JobSpec job = job_with(
      "hook: {name: auto, allow: [bf16, {name: powersgd, start_step: 500}], max_error: 0.05}");
  const HookSpec& hook = job.hook_spec;
  EXPECT_EQ(AutoHook::of(hook).max_error, 0.05);
  EXPECT_EQ(parse_hook(to_yaml(hook)), hook);
  EXPECT_EQ(parse_hook(brief_yaml(hook)), hook);
  EXPECT_EQ(read_job(parse_document(to_yaml(job), {"job.yaml", "/usr"}), {}).hook_spec, hook);
}

TEST(AutoHook, KeepsAScriptsOwnHookUnlessToldOtherwise) {
  EXPECT_EQ(job_with("hook: auto").hook_spec.script_hook, "keep");
  EXPECT_EQ(job_with("hook: auto\nscript_hook: override").hook_spec.script_hook, "override");
}

TEST(AutoHook, SaysWhatIsWrongWithItsOptions) {
  for (const auto& [options, words] : std::vector<std::pair<std::string, std::string>>{
           {"allow: [noop]", "cannot be noop: auto tries only the lossy hooks fp16, bf16"},
           {"allow: [bf16, {name: python}]", "hook.allow[1].name cannot be python"},
           {"allow: [allreduce]", "need not name allreduce"},
           {"allow: [auto]", "\"auto\" is unknown"},
           {"allow: [bf61]", "did you mean \"bf16\""},
           {"allow: 'bf16, int8'", "must be a list, as in [bf16, int8]"},
           {"allow: [[bf16]]", "one of fp16, bf16, int8, powersgd"},
           {"allow: [{rank: 8}]", "needs a name"},
           {"allow: [{name: powersgd, rank: 0}]", "from 1 to 256"},
           {"max_error: 5", "a number from 0 to 1"},
           {"transport: shm", "auto's option \"transport\""}}) {
    const std::string hook = "{name: auto, " + options + "}";
    const auto parse = [&hook] { parse_hook(hook); };
    EXPECT_THAT(parse, testing::ThrowsMessage<UsageError>(testing::HasSubstr(words)));
  }
  EXPECT_THAT([] { parse_hook("{allow: [int8]}"); },
              testing::ThrowsMessage<UsageError>(testing::HasSubstr("needs name: auto")));
}

}  // namespace
}  // namespace ddpd::config
