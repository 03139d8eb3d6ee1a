"""Input past docs/limits.md is refused under a cap on memory and time, and input below is taken."""

import json
import resource

import pytest

from harness import ddpd

MIB = 1 << 20


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (256 * MIB, 256 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def bomb(merge=False):
    """Nine levels, each of which repeats the one before ten times."""
    lines = ["a0: &a0 {k: v}"]
    for level in range(1, 10):
        repeats = ", ".join([f"*a{level - 1}"] * 10)
        value = f"{{<<: [{repeats}]}}" if merge else f"[{repeats}]"
        lines.append(f"a{level}: &a{level} {value}")
    return "\n".join(lines)


JOBS = {
    "100 MB": (lambda: "command: sh\n#" + "x" * 100_000_000, "the limit is 1 MiB"),
    "nested lists": (lambda: "command: " + "[" * (MIB - 10), "nested more than 32"),
    "nested maps": (lambda: "{" * MIB, "nested more than 32"),
    "nested blocks": (lambda: "- " * (MIB // 2), "nested more than 32"),
    "alias bomb": (bomb, "more than 100000 values"),
    "merge bomb": (lambda: bomb(merge=True), "more than 100000 values"),
    "many values": (lambda: "[" + "1," * (MIB // 2 - 1) + "]", "more than 100000 values"),
    "long word": (lambda: "command: [sh, " + "x" * (128 << 10) + "]", "less than 128 KiB"),
    "long key": (lambda: "command: sh\n? " + "x" * 1_000_000 + "\n: 1", "is unknown"),
}


@pytest.mark.parametrize("case", JOBS)
def test_a_job_file_past_a_limit_is_refused_briefly(tmp_path, case):
    make, words = JOBS[case]
    (tmp_path / "job.yaml").write_text(make())
    result = ddpd("check", tmp_path / "job.yaml", preexec_fn=cap)
    (tmp_path / "job.yaml").unlink()
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr[:1000]
    assert len(result.stderr) < 1000


def test_a_job_file_near_the_limits_runs(start):
    env = {f"V{number}": number for number in range(20_000)} | {"LONG": "x" * 130_000}
    command = ["sh", "-c", 'echo "$# $V19999 ${#LONG}"', "sh", *["word"] * 20_000]
    assert start(command, env=env).wait().log(0) == "20000 19999 130000\n"


@pytest.mark.parametrize(
    ("name", "parts", "size", "words"),
    [
        ("events.jsonl", [], 100_000_000, "longer than 1 MiB"),
        ("events.jsonl", [("[", 500_000), ("\n", 1)], 0, "nested too deeply"),
        ("measurements.json", [], 300 * MIB, "larger than 256 MiB"),
        ("measurements.json", [("[", 500_000)], 0, "nested too deeply"),
        ("measurements.json", [('{"workers":[', 1), ("[],", 33_000_000)], 0, "with array"),
        ("measurements.json", [('{"workers":[[', 1), ("1,", 50_000_000)], 0, "2 million values"),
    ],
    ids=range(6),
)
def test_a_runs_file_past_a_limit_is_named_and_left_out(start, name, parts, size, words):
    run = start(["true"]).wait()
    with open(run.node / name, "a" if name == "events.jsonl" else "w") as file:
        file.writelines(text * count for text, count in parts)
        file.truncate(size or None)
    result = ddpd("report", run.path, "--json", preexec_fn=cap)
    (run.node / name).unlink()
    report = json.loads(result.stdout)
    (damage,) = report["damage"]
    assert (name in damage, words in damage, report["exit_code"]) == (True, True, 0), damage


def test_a_months_events_are_read_in_little_memory(start):
    run = start(["true"]).wait()
    with open(run.node / "events.jsonl", "a") as file:
        for attempt in range(100_000):
            event = {"event": "attempt_started", "attempt": attempt, "steps": attempt}
            print(json.dumps({"format": 1, "time": 0, "elapsed": attempt} | event), file=file)
    assert json.loads(ddpd("report", run.path, "--json", preexec_fn=cap).stdout)["attempts"] == 1e5


def test_a_service_outlives_files_past_the_limits(serve):
    service = serve()
    for case in ("nested maps", "alias bomb"):
        (service.folder / "jobs" / f"{case}.yaml").write_text(JOBS[case][0]())
    service.write_job("good", {"command": "true"})
    refusal = service.client("reload", code=2).stderr
    assert "nested more than 32" in refusal
    assert "more than 100000 values" in refusal
    service.wait_for_state("good", "succeeded")
