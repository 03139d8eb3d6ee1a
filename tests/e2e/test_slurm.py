"""Jobs on a real SLURM cluster of two nodes."""

import contextlib
import json
import random
import shutil
import signal

import pytest
import torch

from every_hook import HOOKS, assert_near, ops_of, plain_gradients
from harness import BUILD, DDPD, ROOT, Run, RunFolder, script, wait_for
from hosts import Slurm
from idlers import IDLER, cause_of, column, variables_of

NODE_TASKS = ["--nodes=2", "--ntasks-per-node=1"]
WORKER_TASKS = ["--nodes=2", "--ntasks=3"]
LAYOUTS = {"task_per_node": (NODE_TASKS, 4), "task_per_worker": (WORKER_TASKS, 3)}
EITHER_LAYOUT = pytest.mark.parametrize("layout", LAYOUTS)
SBATCH_EXAMPLES = ROOT / "config" / "slurm"


@pytest.fixture(scope="module")
def slurm(network, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Slurm(network, tmp_path_factory.mktemp("slurm"), stack)


@pytest.fixture
def srun(slurm, tmp_path):
    """Starts `srun ddpd run`. When the test ends, nothing may be left of it."""
    runs = []

    def start(layout, command, wrapper=(), **keys):
        if layout == "task_per_node":
            keys.setdefault("workers_per_node", 2)
        flags = LAYOUTS[layout][0] if isinstance(layout, str) else layout
        folder = tmp_path / f"job{len(runs)}"
        prefix = [*slurm.enter(folder), "srun", *flags, *wrapper]
        runs.append(Run(folder, {"command": command} | keys, prefix=prefix, env=slurm.environment))
        return runs[-1]

    yield start
    try:
        if all(run.process.poll() is not None for run in runs):
            slurm.wait_until_idle()
    finally:
        slurm.run("scancel", "--me", "--signal=KILL", "--full", check=False)
        for run in runs:
            run.close()


def job_id_of(run):
    return wait_for(lambda: run.events("job_started"), "the job")[0]["slurm_job_id"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return plain_gradients(3, tmp_path_factory.mktemp("torchrun"))["steps"]


@EITHER_LAYOUT
def test_every_hook_trains_across_the_link_as_on_one_host(srun, network, plain, layout):
    hooks = {label: hook for label, hook in HOOKS.items() if hook.get("transport") != "shm"}
    hooks["auto"] = {"name": "allreduce"}
    command = script("hook_suite.py", json.dumps(hooks))
    keys = {"hook": {"name": "rpc", "servers": 2}}
    wrapper = ()
    if layout == "task_per_node":
        wrapper = ["sh", "-c", 'exec "$0" "$@" --nproc-per-node=$((2 - SLURM_NODEID))']
        keys["runs_dir"] = str(network.local)
    run = srun(layout, command, wrapper, **keys).wait()
    disks = [host.disk / "latest" if wrapper else run.path for host in network.hosts]
    metrics = [RunFolder(disk, node).metrics for node, disk in enumerate(disks)]
    assert RunFolder(disks[1]).report["missing_nodes"] == ([0] if wrapper else [])

    results = [torch.load(run.folder / f"gradients-{rank}.pt") for rank in range(3)]
    wire = torch.load(run.folder / "wire-2.pt")
    for label, hook in hooks.items():
        for rank in range(3):
            assert metrics[rank // 2].hook_labels("op", model=label, rank=rank) == {*ops_of(hook)}
        if label == "noop":
            continue
        for step in set(plain) - {"overflow"}:
            assert_near(hook["name"], results[2][label]["steps"][step], plain[step], plain["first"])
        first, last = results[0][label], results[2][label]
        torch.testing.assert_close(first["steps"], last["steps"], rtol=0, atol=0, equal_nan=True)
        # What a rank hands over must leave its node, but for what a server there takes.
        if label != "python":
            sent = metrics[1].sum("ddpd_hook_sent_bytes_total", model=label, rank=2)
            assert 0.4 * sent < wire[label] < 3 * sent + 2e6, label
    sizes = [wire[f"{hook}_process_group"] for hook in ("allreduce", "fp16", "int8")]
    assert sizes[0] > 1.5 * sizes[1] > 2 * sizes[2] > 10 * wire["noop"]
    assert wire["python"] == pytest.approx(sizes[0], rel=0.2)
    for node in (0, 1):
        assert metrics[node].sum("ddpd_span_duration_seconds_count", rank=f"server-{node}") > 0


def test_two_jobs_share_the_nodes_and_slurms_variables_agree_with_rank(srun):
    one = srun("task_per_node", IDLER, metrics={})
    cyclic = [*WORKER_TASKS, "--distribution=cyclic"]
    bind = ["sh", "-c", 'CUDA_VISIBLE_DEVICES=$((SLURM_LOCALID + 4)) exec "$0" "$@"']
    other = srun(cyclic, IDLER, bind, metrics={})
    rows = [variables_of(one, range(4)), variables_of(other, range(3))]
    names = "RANK", "LOCAL_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE"
    assert column(rows[0], *names) == ["0 0 0 2 4", "1 1 0 2 4", "2 0 1 2 4", "3 1 1 2 4"]
    assert column(rows[1], *names) == ["0 0 0 2 3", "1 0 1 1 3", "2 0 0 2 3"]
    assert column(rows[1], "CUDA_VISIBLE_DEVICES", "SLURM_GTIDS") == ["4 0,2", "4 1", "5 0,2"]
    of_slurm = [f"SLURM_{n}" for n in ("PROCID", "LOCALID", "NODEID", "NTASKS_PER_NODE", "NTASKS")]
    for run, found, counts in zip((one, other), rows, ("2(x2)", "2,1"), strict=True):
        assert column(found, *of_slurm) == column(found, *names)
        assert set(column(found, "SLURM_STEP_TASKS_PER_NODE")) == {counts}
        (run.folder / "go").touch()
        assert run.wait().metrics.sum("ddpd_job_info", slurm_job_id=job_id_of(run)) == 1
        assert sorted(path.name for path in run.path.glob("node-*")) == ["node-0", "node-1"]
    assert other.metrics.sum("ddpd_worker_up", rank=2) == 0
    assert {labels["rank"] for labels, _ in other.metrics.select("ddpd_worker_up")} == {"0", "2"}


def test_a_step_passes_over_a_port_that_another_job_holds(srun, slurm, start_node):
    hold = '"$0" check "$2" >>checked; until [ -e go ]; do sleep 0.05; done; exec "$0" "$@"'
    run = srun(NODE_TASKS, ["true"], ["sh", "-c", hold])
    checked = run.folder / "checked"
    wait_for(lambda: checked.exists() and "meet at" in checked.read_text(), "ddpd check")
    endpoint = checked.read_text().split("meet at ")[1].split()[0]
    squatter = start_node(0, IDLER, 1, {"endpoint": endpoint})
    listening = slurm.network.hosts[0]
    wait_for(lambda: endpoint.split(":")[1] in listening.run("ss", "-ltn").stdout, "the squatter")
    (run.folder / "go").touch()
    assert run.wait().report["world_size"] == 2
    assert squatter.process.poll() is None


@EITHER_LAYOUT
def test_a_killed_rank_restarts_all_with_the_same_ranks(srun, slurm, layout):
    run = srun(layout, IDLER, restart={"max": 1, "backoff": 0})
    ranks = range(LAYOUTS[layout][1])
    before = variables_of(run, ranks)
    (victim,) = [p for p in slurm.processes(0, "python") if p.environ()["RANK"] == "1"]
    victim.kill()
    after = variables_of(run, ranks, 1)
    assert column(after, "SLURM_TASK_PID", "RANK") == column(before, "SLURM_TASK_PID", "RANK")
    assert len(set(column(after, "GROUP_RANK", "SLURM_TASK_PID"))) == (2 if len(ranks) == 4 else 3)
    (run.folder / "go").touch()
    assert cause_of(run.wait()) == ("signal", 1, "gpu01")


@pytest.mark.parametrize(
    ("task", "cause"),
    [(0, ("node_lost", 0, "gpu01")), (1, ("signal", 1, "gpu01")), (2, ("node_lost", 2, "gpu02"))],
)
def test_a_killed_daemon_ends_the_step_though_restarts_are_left(srun, slurm, task, cause):
    run = srun("task_per_worker", IDLER, restart={"max": 5}, rendezvous={"lost_after": "2s"})
    variables_of(run, range(3))
    daemons = slurm.processes(task // 2, "ddpd")
    (victim,) = [p for p in daemons if p.environ()["SLURM_PROCID"] == str(task)]
    victim.kill()
    assert run.process.wait(60) != 0
    assert (cause_of(run), run.report["attempts"]) == (cause, 1)


def test_a_partition_ends_the_step(srun, network):
    run = srun("task_per_node", IDLER, restart={"max": 5}, rendezvous={"lost_after": "2s"})
    variables_of(run, range(4))
    with network.partition():
        run.wait(1)
    assert (cause_of(run), run.report["attempts"]) == (("node_lost", 2, "gpu02"), 1)


@EITHER_LAYOUT
def test_each_signal_reaches_each_worker_once(srun, slurm, layout):
    run = srun(layout, script("signals.py"), hook="rpc", restart={"max": 1})
    ranks = range(LAYOUTS[layout][1])
    run.wait_for_log("ready", ranks)
    # This cluster signals every process of a step. One with cgroups signals only the tasks.
    slurm.run("scancel", "--signal=USR1", job_id_of(run))
    run.wait_for_log("SIGUSR1", ranks)
    for daemon in [*slurm.processes(0, "ddpd"), *slurm.processes(1, "ddpd")]:
        daemon.send_signal(signal.SIGUSR2)
    run.wait_for_log("SIGUSR2", ranks)
    slurm.run("scancel", job_id_of(run))
    run.process.wait(60)
    slurm.wait_until_idle()
    assert {run.log(rank) for rank in ranks} == {"ready\nSIGUSR1\nSIGUSR2\nSIGTERM\nsaved\n"}
    report = run.report
    assert (report["exit_code"], report["attempts"], report["root_cause"]) == (143, 1, None)


def test_a_stop_that_only_the_tasks_get_reaches_each_worker_once(srun, slurm):
    run = srun("task_per_node", script("signals.py"), stop_grace="3s")
    run.wait_for_log("ready", range(4))
    for node in (0, 1):
        slurm.processes(node, "ddpd")[0].terminate()
    run.wait(143)
    assert {run.log(rank) for rank in range(4)} == {"ready\nSIGTERM\nsaved\n"}


def submit(slurm, folder, example, *arguments):
    shutil.copytree(SBATCH_EXAMPLES, folder, dirs_exist_ok=True)
    sbatch = ["sbatch", "--parsable", "--gpus-per-node=0", "--output=out", "--open-mode=append"]
    return slurm.run(*sbatch, example, *arguments, cwd=folder).stdout.strip()


def runs_in(folder):
    found = [RunFolder(path) for path in (folder / "ddpd-runs").glob("*-*")]
    return sorted(found, key=lambda run: run.path.name)


def test_the_requeue_example_saves_requeues_and_goes_on(slurm, tmp_path):
    job = submit(slurm, tmp_path, "requeue.sbatch", "--steps=1000000", "--finish-if=finish")
    for number in (1, 2, 3):
        wait_for(lambda n=number: len(runs_in(tmp_path)) == n, f"run {number}", 120)
        runs_in(tmp_path)[-1].wait_for_log("step", [0])
        if number == 1:
            slurm.run("scancel", "--signal=USR1", job)
        elif number == 2:
            slurm.run("scontrol", "requeue", job)
    (tmp_path / "finish").touch()
    slurm.wait_until_idle()
    runs = runs_in(tmp_path)
    assert [(r.report["exit_code"], r.report["attempts"]) for r in runs] == [
        (0, 1),
        (143, 1),
        (0, 1),
    ]
    steps = [[int(w) for w in run.log(0).split() if w.isdigit()] for run in runs]
    assert 0 == steps[0][0] < steps[0][-1] == steps[1][0] < steps[1][-1] == steps[2][0]
    assert all(run.metrics.hook_calls() > 0 and job_id_of(run) == job for run in runs)


@pytest.mark.parametrize("example", ["task-per-node.sbatch", "task-per-worker.sbatch"])
def test_the_other_examples_run(slurm, tmp_path, example):
    (tmp_path / "train.py").write_text("import os; print(os.environ['WORLD_SIZE'])")
    submit(slurm, tmp_path, example)
    slurm.wait_until_idle()
    (run,) = runs_in(tmp_path)
    assert (run.report["exit_code"], run.report["nodes"]) == (0, 2)
    assert run.log(0) == f"{run.report['world_size']}\n"


def test_shapes_that_contradict_the_step_fail_at_once(srun, slurm, tmp_path):
    clash = srun(WORKER_TASKS, ["true"], workers_per_node=2).wait(2)
    assert 'workers_per_node: 2, but SLURM_STEP_TASKS_PER_NODE is "2,1"' in clash.stderr
    assert "nodes: 3, but SLURM's step has 2" in srun(NODE_TASKS, ["true"], nodes=3).wait(2).stderr
    wrap = f"--wrap={DDPD} run --no-python true"
    no_srun = slurm.run("sbatch", "--wait", "-N2", "-oout", wrap, cwd=tmp_path, check=False)
    assert no_srun.returncode == 2
    assert "\n  srun --ntasks-per-node=1 ddpd run" in (tmp_path / "out").read_text()


def test_compare_runs_across_the_nodes(slurm, tmp_path):
    compare = [DDPD, "compare", "--hooks=allreduce,int8", "--json", "--no-python", "ddpd-trainer"]
    result = slurm.run("srun", *WORKER_TASKS, *compare, "--steps", 10**8, cwd=tmp_path)
    exact, lossy, _ = json.loads(result.stdout)["trials"]
    assert 0 < lossy["sent_bytes"] < exact["sent_bytes"] / 2
    slurm.wait_until_idle()


def test_the_shell_of_an_allocation_is_no_step_either(slurm, tmp_path):
    interactive = ["salloc", "-N2", "srun", "--interactive", "--preserve-env"]
    many_tasks = ["salloc", "-N1", "-n4"]
    for shell in (interactive, many_tasks):
        result = slurm.run(*shell, DDPD, "run", "--no-python", "true", cwd=tmp_path, check=False)
        assert result.returncode == 2
        assert "srun did not start this ddpd" in result.stderr


def random_node_list(draw):
    def ranges():
        items = []
        for _ in range(draw.randint(1, 3)):
            first, width = draw.choice([0, 7, 98, 998]) + draw.randint(0, 2), draw.randint(1, 4)
            last = f"-{first + draw.randint(0, 4):0{width}}" if draw.random() < 0.7 else ""
            items.append(f"{first:0{width}}{last}")
        return f"[{','.join(items)}]"

    def pattern():
        parts = [draw.choice(["n", "gpu-", "a.b_", "r1c", "x07"]) for _ in range(2)]
        shapes = [parts[0], parts[0] + ranges(), parts[0] + ranges() + parts[1] + ranges()]
        return draw.choice(shapes)

    return ",".join(pattern() for _ in range(draw.randint(1, 4)))


def test_node_lists_expand_as_scontrols_do(slurm, sized):
    draw = random.Random(6)
    lists = [random_node_list(draw) for _ in range(sized(300, 5000))]
    each = 'while read -r list; do "$0" show hostnames "$list" | paste -sd " "; done'
    theirs = slurm.run("sh", "-c", each, "scontrol", input="\n".join(lists) + "\n").stdout
    ours = slurm.run(BUILD / "tests" / "expand_nodes", *lists).stdout
    assert dict(zip(lists, ours.splitlines(), strict=True)) == dict(
        zip(lists, theirs.splitlines(), strict=True)
    )
