"""The parts of the checks. Each runs jobs, and judges what they found."""

import itertools
import os
import re
import sys
import tarfile
from pathlib import Path

from runner import CommandFailed

PARTS = {}


def part(function):
    PARTS[function.__name__] = function
    return function


def median_of(job, **labels):
    """Returns the median of the recorded latency with these labels, or 0 if there is none."""
    found = [one for one in job.report["latencies"] if labels.items() <= one["labels"].items()]
    return found[0]["overall"]["p50"] if found else 0


def each_hook(job):
    """Yields each hook that ddpd has timed, with what every rank found under it."""
    for hook in job.results[0]:
        if not median_of(job, model=hook, hook=hook):
            yield hook, None
        else:
            yield hook, [result[hook] for result in job.results]


def judge_gradients(runner, job):
    for hook, found in each_hook(job):
        holds = found and all(is_right for is_right, _ in found)
        detail = f"error {max(error for _, error in found):.1e}" if found else "it was not called"
        runner.expect(holds, f"{job.layout}: {hook} beside plain DDP", detail)


def judge_times(runner, job):
    kernel = job.results[0]
    for name, labels in (("span", {"type": "known"}), ("forward", {"phase": "forward"})):
        recorded = median_of(job, **labels)
        detail = f"{1e3 * recorded:.1f} ms for a kernel of {1e3 * kernel:.1f} ms"
        runner.expect(abs(recorded / kernel - 1) < 0.05, f"{job.layout}: {name}", detail)
    runner.expect(job.report["clock"] == "device", f"{job.layout}: the device's clock is used")


@part
def build(runner):
    """builds the native hooks, which any later part would otherwise do first"""
    folder = runner.call(runner.installation.ddpd, "build-hooks", "--python", sys.executable).stdout
    runner.say("ok", "the native hooks", folder.strip())


@part
def hooks(runner):
    """every hook gives plain DDP's gradients, and does not wait in backward"""
    layouts = [("nccl", 2)] if runner.simulator else [("gloo", 2), ("nccl", 1), ("nccl", 2)]
    for backend, ranks in layouts:
        if job := runner.job(runner.worker("gradients.py"), ranks, "--hook=rpc", backend=backend):
            judge_gradients(runner, job)


@part
def timing(runner):
    """a kernel of known duration is timed within 5%"""
    if job := runner.job(runner.worker("known_kernel.py"), 1):
        judge_times(runner, job)


@part
def python(runner):
    """the parts hooks and timing, with the Python fallback hook"""
    if job := runner.job(runner.worker("known_kernel.py"), 1, in_python=True):
        judge_times(runner, job)
    command = runner.worker("gradients.py", "allreduce", "python")
    for ranks in [2] if runner.simulator else [1, 2]:
        if job := runner.job(command, ranks, in_python=True):
            judge_gradients(runner, job)


@part
def capture(runner):
    """a step that is replayed from a CUDA graph gives the right gradients"""
    for ranks in [2] if runner.simulator else [1, 2]:
        variables = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}  # as torch asks for capturing DDP
        if job := runner.job(runner.worker("captured_step.py"), ranks, env=variables):
            judge_gradients(runner, job)


@part
def stall(runner):
    """a rank that stops is named while its peer is in item()"""
    flags = ["--set=stall.warn_after=3s", "--set=stall.fail_after=4s", "--set=stop_grace=1s"]
    if job := runner.job(runner.worker("stuck_peer.py"), 2, *flags, exit_code=1):
        cause = job.report["root_cause"]
        holds = (cause["kind"], cause["rank"]) == ("stall", 1) and median_of(job, hook="allreduce")
        runner.expect(holds, job.layout, cause["detail"])


@part
def guard(runner):
    """one NaN and one flipped bit are found, and the host never waits for that"""
    for ranks, in_python in itertools.product([2] if runner.simulator else [1, 2], [False, True]):
        if not (job := runner.job(runner.worker("corrupted.py"), ranks, in_python=in_python)):
            continue
        found = {(f["model"], f["kind"], f["step"], f["parameter"]) for f in job.report["findings"]}
        planted = {("NotFinite", "non_finite", job.results[0], "0.weight")}
        planted |= {("Flipped", "diverged", 16, "0.weight")} if ranks > 1 else set()
        holds = found == planted and median_of(job, hook="allreduce")
        runner.expect(holds, job.layout + ", in Python" * in_python, str(found))


@part
def memory(runner):
    """no hook needs over 128 MiB more in the first steps than later"""
    for ranks in [1] if runner.simulator else [1, 2]:
        if not (job := runner.job(runner.worker("peak_memory.py"), ranks, "--hook=rpc")):
            continue
        for hook, found in each_hook(job):
            holds = found and all(max(peaks) <= peaks[-1] + 128 for peaks in found)
            runner.expect(holds, f"{job.layout}: {hook}", f"each step's peak in MiB: {found}")


@part
def overlap(runner):
    """with one hardware queue, timing does not serialise communication and backward"""
    if job := runner.job(runner.worker("overlap.py"), 1, env={"CUDA_DEVICE_MAX_CONNECTIONS": "1"}):
        plain, timed, serial = (1e3 * job.results[0][key] for key in ("plain", "timed", "serial"))
        detail = f"{timed:.1f} ms a step; {plain:.1f} ms unmonitored, {serial:.1f} ms in series"
        is_called = median_of(job, hook="script:slow_hook") > 0
        runner.expect(
            is_called and plain < 0.9 * serial and timed < 1.01 * plain, job.layout, detail
        )


@part
def overhead(runner):
    """a launch-bound model and ResNet-50 are under 1% slower than with plain DDP"""
    for ranks in [2] if runner.simulator else [1, 2]:
        if not (job := runner.job(runner.worker("overhead.py"), ranks)):
            continue
        for model, (plain, timed) in job.results[0].items():
            verdict = "ok" if timed <= 1.01 * plain else "missed"
            detail = f"{timed / plain - 1:+.2%} of {1e3 * plain:.2f} ms, target 1%"
            is_called = median_of(job, model=model, hook="allreduce") > 0
            runner.say(verdict if is_called else "FAILED", f"{job.layout}: {model}", detail)


def build_trainer(runner):
    scratch = runner.installation.scratch
    if not runner.installation.sources:
        return runner.installation.ddpd.with_name("ddpd-trainer")
    with tarfile.open(runner.installation.sources) as archive:
        archive.extractall(scratch / "sources", filter="data")
    [sources] = (scratch / "sources").iterdir()
    folder = scratch / "build"
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    settings = ["-DDDPD_DAEMON=OFF", f"-DPython_EXECUTABLE={sys.executable}"]
    warnings = runner.call("cmake", "-S", sources, "-B", folder, *settings, env=path).stderr
    if "will have no NCCL" in warnings:
        raise CommandFailed(warnings)
    jobs = min(len(os.sched_getaffinity(0)), 8)
    runner.call("cmake", "--build", folder, "-t", "ddpd-trainer", "-j", jobs, env=path)
    return folder / "bin" / "ddpd-trainer"


@part
def cpp(runner):
    """the C++ trainer learns, with equal weights on all ranks"""
    trainer = build_trainer(runner)
    clock = "host" if runner.simulator else "device"  # C++ workers know no accelerator but CUDA
    for ranks in [2] if runner.simulator else [1, 2]:
        backend = "gloo" if runner.simulator or ranks > runner.gpus else "nccl"
        if job := runner.job([trainer], ranks, f"--set=backend={backend}", backend=backend):
            found = re.findall(r"accuracy (\S+) checksum (\S+)", job.output.stdout)
            has_learnt = len(found) == ranks and len(set(found)) == 1 and float(found[0][0]) > 0.8
            is_timed = median_of(job, hook="allreduce") > 0 and job.report["clock"] == clock
            runner.expect(has_learnt and is_timed, job.layout, f"accuracy and checksum: {found}")
