"""The checkpoints in keep.dir. test_slurm_recovery.py has those of a requeue."""

import contextlib
import json
import shutil
import signal

import psutil
import pytest
import torch

import kept_jobs
from harness import DEADLINE, ROOT, call, ddpd, preloaded, require, script, wait_all, wait_for
from hosts import QUICK
from kept_jobs import RESTARTS, assert_same_result, command, logged, passes, workdir


@pytest.fixture
def train(start, tmp_path):
    """Starts a job that keeps its state in the folder `state`."""

    def run(ranks=2, every="never", name="train", **options):
        keep = {"dir": str(tmp_path / "state"), "every": every}
        job = command(**{"pause": 0.01} | options)
        return start(job, ranks, name=name, workdir=workdir(tmp_path), keep=keep, restart=RESTARTS)

    return run


def stop_after_some_passes(run, folder, count=8):
    kept_jobs.wait_for_passes(folder, count)
    run.process.terminate()
    (saved,) = [e for e in run.wait(143).events("checkpoint_saved") if e["reason"] == "SIGTERM"]
    assert run.metrics.hook_calls() > 0 or run.metrics.sum("ddpd_collective_bytes_total") > 0
    return saved


def finish_and_compare(start, run, folder, ranks=2, **options):
    kept_jobs.wait_for_passes(folder, 2)
    epochs = kept_jobs.end_soon(folder)
    run.wait()
    start(command(**options), ranks, workdir=workdir(folder / "unbroken", epochs)).wait()
    assert_same_result(folder, folder / "unbroken")


@pytest.mark.parametrize(
    "options",
    [{}, {"fsdp": True}, {"zero": True}, {"workers": 1}, {"simulated": True}],
    ids=json.dumps,
)
def test_term_saves_the_step_at_which_all_ranks_stop(start, train, tmp_path, options):
    saved = stop_after_some_passes(train(**options), tmp_path)
    assert passes(tmp_path, 0) == passes(tmp_path, 1)
    assert passes(tmp_path)[-1][3] == saved["step"]
    again = train(**options)
    finish_and_compare(start, again, tmp_path, **options)
    (resume,) = again.events("resumed")
    assert (resume["source"], resume["step"]) == ("checkpoint", saved["step"])
    assert resume["path"] == saved["path"]


def test_term_to_every_process_spares_the_loaders_workers_until_the_save(start, tmp_path):
    job = script("kept.py", json.dumps({"workers": 1, "pause": 0.02}))
    run = start(job, 2, workdir=workdir(tmp_path), keep={"dir": str(tmp_path / "state")})
    kept_jobs.wait_for_passes(tmp_path, 2)
    for process in [psutil.Process(run.process.pid), *run.descendants()]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    assert len(run.wait(143).events("checkpoint_saved")) == 1
    assert "Traceback" not in run.stderr
    assert run.metrics.hook_calls() > 0


def test_a_warning_saves_and_then_reaches_the_scripts_own_handler(train, tmp_path):
    run = train(handles_signals=True)
    kept_jobs.wait_for_passes(tmp_path, 2)
    run.process.send_signal(signal.SIGUSR1)
    wait_for(lambda: (tmp_path / "signals-1").exists(), "the script's handler")
    saved = wait_for(lambda: run.events("checkpoint_saved"), "the checkpoint")
    kept_jobs.end_soon(tmp_path)
    assert [one["reason"] for one in run.wait().events("checkpoint_saved")] == ["SIGUSR1"]
    assert (tmp_path / "signals-1").read_text() == "0 USR1\n"
    state = torch.load(f"{saved[0]['path']}/state.pt")
    assert state["tally"] == {"passes": saved[0]["step"]}
    assert run.report["checkpoint"]["step"] == saved[0]["step"]
    assert run.metrics.hook_calls() > 0


@pytest.mark.parametrize("options", [{}, {"fsdp": True}], ids=json.dumps)
def test_periodic_checkpoints_outlive_all_ranks_and_only_two_are_kept(
    start, train, tmp_path, options
):
    run = train(every=0.2, **options)
    wait_for(lambda: len(run.events("checkpoint_saved")) >= 4, "four checkpoints", DEADLINE)
    ranks = [psutil.Process(run.pid_of(rank)) for rank in range(2)]
    run.process.kill()
    psutil.wait_procs(ranks)
    assert len(list(tmp_path.glob("state/*/manifest.json"))) in (2, 3)  # it may have been pruning
    again = train(every=0.2, **options)
    finish_and_compare(start, again, tmp_path, **options)
    assert again.events("resumed")[0]["step"] >= run.events("checkpoint_saved")[-1]["step"]
    assert len(list(tmp_path.glob("state/*"))) == 2


def cut(file):
    file.write_bytes(file.read_bytes()[:-100])


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def edit_manifest(checkpoint, **fields):
    file = checkpoint / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


DAMAGE = {
    "state.pt is not as it was written": lambda path: flip_a_bit(path / "state.pt"),
    "rank-1.pt is not as it was written": lambda path: cut(path / "rank-1.pt"),
    "cannot read rank-1.pt": lambda path: (path / "rank-1.pt").unlink(),
    "it has no manifest.json": lambda path: (path / "manifest.json").unlink(),
    "cannot read its manifest.json": lambda path: cut(path / "manifest.json"),
    "it has format 2": lambda path: edit_manifest(path, format=2),
    'it belongs to job "other"': lambda path: edit_manifest(path, job="other"),
    "its model (a larger one) does not match": lambda path: edit_manifest(
        path, objects={"model": "a larger one"}
    ),
}


def test_torn_and_foreign_checkpoints_are_refused_by_name(start, train, tmp_path):
    good = tmp_path / stop_after_some_passes(train(), tmp_path)["path"]
    bad = [good.with_name(f"step-{900 + n:09}-{good.name[-8:]}") for n in range(len(DAMAGE))]
    for path, damage in zip(bad, DAMAGE.values(), strict=True):
        damage(shutil.copytree(good, path))
    again = train(every=0.2)
    wait_for(lambda: len(again.events("checkpoint_saved")) >= 2, "two checkpoints", DEADLINE)
    finish_and_compare(start, again, tmp_path)
    (resume,) = again.events("resumed")
    assert resume["path"] == str(good)
    for path, reason, said in zip(bad, DAMAGE, reversed(resume["refused"]), strict=True):
        assert said.startswith(f"checkpoint {path}: ")
        assert reason in said
        assert f"warning: refused {said}" in again.stderr
        assert path.exists() == ("no manifest" not in reason)


@pytest.mark.parametrize("options", [{}, {"fsdp": True}], ids=json.dumps)
def test_a_checkpoint_goes_on_at_another_size_with_the_samples_that_are_left(
    train, tmp_path, options
):
    options |= {
        "samples": 1440,
        "logs_samples": True,
    }  # 180 batches of an epoch for each of two ranks
    saved = stop_after_some_passes(train(2, **options), tmp_path)
    workdir(tmp_path, epochs=1)
    again = train(3, pause=0, **options).wait()
    (resume,) = again.events("resumed")
    assert (resume["step"], resume["exact"]) == (saved["step"], False)
    samples = [index for rank in range(3) for _, index in logged(tmp_path, "samples", rank)]
    assert set(samples) == set(range(1440))
    assert len(samples) <= 1440 + 2 * 4 + 3 * 4  # one batch was fetched, and one is repeated


def test_nodes_need_no_shared_disk(start_node, network, tmp_path):
    def run(folder, epochs=None, **keys):
        job = command(pause=0.01)
        return [
            start_node(n, job, 1, QUICK, workdir=workdir(folder, epochs), **keys) for n in (0, 1)
        ]

    keep = {"dir": str(network.local / tmp_path.name)}
    nodes = run(tmp_path, keep=keep)
    stop_after_some_passes(nodes[0], tmp_path)
    nodes[1].wait(143)
    assert [one.name for one in network.hosts[1].disk.glob(f"{tmp_path.name}/*/*")] == ["rank-1.pt"]
    nodes = run(tmp_path, keep=keep)
    kept_jobs.wait_for_passes(tmp_path, 2)
    epochs = kept_jobs.end_soon(tmp_path)
    wait_all(nodes)
    assert nodes[0].events("resumed")[0]["exact"]
    wait_all(run(tmp_path / "unbroken", epochs))
    assert_same_result(tmp_path, tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("by", "reason"), [("nan", "is not finite"), ("1", "the replicas of model differ")]
)
def test_a_bad_state_is_not_saved(train, tmp_path, by, reason):
    run = train(poison=[0, 3], by=by)
    kept_jobs.wait_for_passes(tmp_path, 8)
    run.process.terminate()
    (failed,) = run.wait(143).events("checkpoint_failed")
    assert reason in failed["error"]
    assert list(tmp_path.glob("state/*")) == []
    assert run.metrics.hook_calls() > 0


def test_a_full_disk_costs_only_the_checkpoint(train, tmp_path):
    require("mount", root=True)
    (tmp_path / "state").mkdir()
    call("mount", "-t", "tmpfs", "-o", "size=256k", "small", tmp_path / "state")
    try:
        run = train(every=0.2)
        wait_for(lambda: len(run.events("checkpoint_failed")) >= 2, "two failures", DEADLINE)
        kept_jobs.end_soon(tmp_path)
        assert run.wait().metrics.hook_calls() > 0
        assert "No space left on device" in run.events("checkpoint_failed")[0]["error"]
    finally:
        call("umount", "--lazy", tmp_path / "state")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("keep: {every: 5m}", "keep.every needs keep.dir"),
        ("keep: {dir: /proc/state}", 'keep.dir: cannot write in "/proc/state"'),
        ("keep: state", "keep must be"),
    ],
)
def test_a_folder_that_cannot_work_is_refused(tmp_path, keys, message):
    (tmp_path / "job.yaml").write_text(f"command: 'true'\n{keys}\n")
    result = ddpd("run", tmp_path / "job.yaml")
    assert result.returncode == 2
    assert message in result.stderr


def test_a_folder_that_no_script_uses_is_pointed_out(start, tmp_path):
    run = start(preloaded("kept_shapes.py", "no keep", ""), 2, keep={"dir": str(tmp_path)}).wait()
    assert run.stderr.count("trains without having called ddpd.keep()") == 1
    assert run.metrics.hook_calls() > 0


def test_growing_at_an_epochs_end_skips_no_later_epoch(start, tmp_path):
    """At 4 ranks, the epoch's last iteration that is to be repeated does not exist."""
    job = preloaded("kept_shapes.py", "stops after an epoch", "")
    keys = {"workdir": str(tmp_path), "keep": {"dir": str(tmp_path / "state"), "every": "never"}}
    (saved,) = start(job, 2, **keys).wait(143).events("checkpoint_saved")
    assert saved["step"] == 5
    assert start(job, 4, **keys).wait().metrics.hook_calls(rank=0) == 2 * 2


def test_a_released_checkpoint_resumes(start, tmp_path):
    released = ROOT / "tests/e2e/released/checkpoint-1"
    resumed, unbroken = shutil.copytree(released, tmp_path / "resumed"), workdir(tmp_path / "whole")
    job = {"command": preloaded(released / "train.py"), "name": "train"}
    run = start(workers=2, workdir=str(resumed), keep={"dir": str(resumed / "state")}, **job).wait()
    (resume,) = run.events("resumed")
    assert (resume["source"], resume["exact"]) == ("checkpoint", True)
    assert 0 < run.metrics.hook_calls(rank=0) == 20 - resume["step"] < 20
    start(workers=2, workdir=unbroken, **job).wait()
    for name in ("result-0.pt", "result-1.pt"):  # another CPU has computed the first steps
        torch.testing.assert_close(
            torch.load(resumed / name), torch.load(f"{unbroken}/{name}"), rtol=1e-3, atol=1e-4
        )
