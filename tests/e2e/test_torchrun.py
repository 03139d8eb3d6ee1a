"""`ddpd run` in torchrun's place: its flags and variables."""

import re
import signal
import subprocess
import sys

import pytest

from harness import DDPD, DEADLINE, ROOT, SCRIPTS, RunFolder, require, user_environment
from shell import SHOW

TALK = ["--no-python", "sh", "-c", "echo out $RANK; echo err $RANK >&2"]


def test_a_torchrun_line_trains_and_is_measured_with_no_file(user):
    (user.folder / "train.py").write_text(
        "import sys, torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))\n"
        "for _ in range(3):\n"
        "    model.zero_grad()\n"
        "    model(torch.tensor([1.0 + dist.get_rank()])).backward()\n"
        "print(*sys.argv[1:], model.module.weight.grad.item())\n"
        "dist.destroy_process_group()\n"
    )
    shown = user.run("--nproc-per-node", 2, "train.py", "--lr", "1e-3").stdout
    for rank in (0, 1):
        assert f"[rank {rank}] --lr 1e-3 1.5\n" in shown
        assert user.latest.metrics.hook_calls(job_name="train", hook="allreduce", rank=rank) == 3


def test_every_flag_of_the_real_torchrun_is_known_and_documented(user):
    usage = [sys.executable, "-m", "torch.distributed.run", "--help"]
    printed = subprocess.run(usage, capture_output=True, text=True, timeout=DEADLINE).stdout
    heads = re.findall(r"^  (-\S.*?)(?:  |$)", printed, re.MULTILINE)
    spellings = {flag for head in heads for flag in re.findall(r"(?:^|, )(-[\w-]+)", head)}
    assert {"--nnodes", "--nproc_per_node", "-m", "--shutdown-timeout"} <= spellings

    manual = (ROOT / "docs" / "torchrun.md").read_text()
    cells = "".join(re.findall(r"^\| (`-[^|]*)", manual, re.MULTILINE))
    only_in_later_torches = {"--exit-barrier-timeout"}
    documented = set(re.findall(r"`(.*?)`", cells))
    assert documented == {flag.replace("_", "-") for flag in spellings} | only_in_later_torches
    for spelling in sorted(spellings - {"-h", "--help"}):
        complaint = user.call("check", spelling, code=2).stderr
        assert re.search(rf"{spelling} needs a value|SCRIPT is required", complaint), complaint


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        (["--nproc-per-node", "3", "--max-restarts", "2"], {}),
        (["--nproc_per_node", "3", "--max_restarts=2"], {}),
        (["--nproc=3", "--max", "2", "--nnodes=1:1"], {}),
        ([], {"PET_NPROC_PER_NODE": "3", "PET_MAX_RESTARTS": "2", "PET_NNODES": ""}),
        (["--nproc-per-node=3"], {"PET_NPROC_PER_NODE": "bad", "PET_MAX_RESTARTS": "2"}),
    ],
)
def test_each_spelling_gives_the_same_job(user, flags, variables):
    job = user.check(*flags, "train.py", **variables)
    assert (job["name"], job["nodes"]) == ("train", "1")
    assert "world size 3" in job["ranks"]
    assert job["restart"].startswith("max=2 ")


def test_set_beats_a_flag_which_beats_the_file_which_beats_a_variable(user):
    (user.folder / "job.yaml").write_text("command: [python, train.py]\nrestart: {max: 2}\n")
    variables = {"PET_MAX_RESTARTS": "1", "PET_NPROC_PER_NODE": "5"}
    flag, override = ["--max-restarts=3"], ["--set", "restart.max=4"]
    for words, restarts in (([], 2), (flag, 3), ([*override, *flag], 4)):
        job = user.check(*words, "job.yaml", **variables)
        assert job["restart"].startswith(f"max={restarts} ")
        assert "world size 5" in job["ranks"]


def test_the_shutdown_timeout_has_an_older_variable_too(user):
    older = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "7"}
    assert user.check("train.py", **older)["stop_grace"] == "7s"
    assert user.check("train.py", PET_SHUTDOWN_TIMEOUT="8", **older)["stop_grace"] == "8s"


@pytest.mark.parametrize(
    ("flags", "this", "meeting"),
    [
        ("--master-addr=gpu01 --node-rank=1", "node 1", 'gpu01:29500 as "train"'),
        ("--master_addr=fd00::1 --master_port=1234 --node_rank=0", "node 0", "[fd00::1]:1234"),
        ("--rdzv-backend=c10d --rdzv-endpoint=gpu01 --rdzv-id=7", "whichever", ':29400 as "7"'),
        (
            "--rdzv-endpoint=gpu01:1234 --rdzv-conf=is_host=1,join_timeout=5,read_timeout=6",
            "node 0",
            "timeout=5s lost_after=6s",
        ),
    ],
)
def test_the_rendezvous_flags_say_where_the_nodes_meet(user, flags, this, meeting):
    nodes = user.check("--nnodes=2", *flags.split(), "train.py")["nodes"]
    assert nodes.startswith(f"2, of which this is {this}")
    assert meeting in nodes


@pytest.mark.parametrize(
    "flags",
    [
        ["--master-port=1234", "--standalone"],
        ["--master-port=1234", "--rdzv-endpoint=localhost:0"],
        ["--node-rank=1", "--rdzv-backend=c10d"],
    ],
)
def test_a_flag_that_another_overrides_gets_a_warning(user, flags):
    result = user.call("check", *flags, "train.py")
    assert f"{flags[0].split('=')[0]} has no effect" in result.stderr
    assert "on a free port" in result.stdout


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        ("keep_alive_interval=60,heartbeat_timeout=300,keep_alive_max_attempt=5", 300),
        ("keep_alive_interval=20", 60),
        ("keep_alive_max_attempt=10, read_timeout = 7", 50),
        ("keep_alive_interval=1,read_timeout=900", 900),
        ("heartbeat_timeout=120,is_host=f", 120),
        ("heartbeat_timeout=5", 30),
    ],
)
def test_the_keep_alive_settings_say_when_a_node_is_lost(user, settings, seconds):
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1"]
    nodes = user.check(*flags, f"--rdzv-conf={settings}", "train.py")["nodes"]
    assert nodes.endswith(f" lost_after={seconds}s")


def test_settings_and_variables_that_have_no_effect_are_warned_of(user):
    advice = {
        "TORCHELASTIC_HEALTH_CHECK_PORT": "metrics.listen",
        "TORCHELASTIC_ENABLE_FILE_TIMER": "stall.fail_after",
        "TORCHELASTIC_TIMER_FILE": "stall.fail_after",
        "TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT": "stall.fail_after",
    }
    settings = "--rdzv-conf=protocol=https,join_timeot=5"
    said = user.run(settings, "train.py", **dict.fromkeys(advice, "1")).stderr
    assert '--rdzv-conf: "protocol" has no effect' in said
    assert 'did you mean "join_timeout"?' in said
    for name, key in advice.items():
        assert re.search(f"warning: {name} has no effect; .*{key}", said)
    assert user.call("check", "train.py", TORCHELASTIC_ENABLE_FILE_TIMER="0").stderr == ""


def test_what_follows_the_script_is_the_scripts(user):
    words = ["--nproc-per-node", "9", "--help", "--set", "a=b", "-m", "--", "", "007", "a 'b", "~"]
    user.run("--hook", "fp16", "train.py", *words)
    assert user.seen_by(0)["argv"] == ["train.py", *words]
    assert (user.latest.report["world_size"], user.latest.report["hook"]) == (1, "fp16")


@pytest.mark.parametrize(("flags", "variables"), [(["-m"], {}), ([], {"PET_MODULE": "1"})])
def test_a_module_runs_as_under_python_m(user, flags, variables):
    (user.folder / "package").mkdir()
    (user.folder / "package" / "json.py").write_text(SHOW)
    user.run(*flags, "package.json", "-t", **variables)
    seen = user.seen_by(0)
    assert (seen["main"], seen["argv"][1:]) == ("__main__", ["-t"])
    assert user.latest.report["name"] == "package.json"


def test_no_python_runs_the_program_itself_and_its_code_comes_back(user):
    user.run("--no_python", "sh", "-c", "echo $0; exit 7", "${local_rank}", code=7)
    assert user.latest.log(0) == "0\n"


def test_python_exec_chooses_the_interpreter(user):
    job = user.check("--no-python", "--run-path", "train.py", PYTHON_EXEC="/bin/echo")
    assert job["command"] == "/bin/echo -u train.py"


def test_role_id_and_virtual_local_rank_reach_the_workers(user):
    flags = ["--nproc-per-node=2", "--role=critic", "--rdzv-id=abc", "--virtual-local-rank"]
    user.run(*flags, "train.py", CUDA_VISIBLE_DEVICES="5,3")
    names = "ROLE_NAME", "ROLE_RANK", "TORCHELASTIC_RUN_ID", "LOCAL_RANK", "CUDA_VISIBLE_DEVICES"
    seen = [" ".join(user.seen_by(rank)[name] for name in names) for rank in (0, 1)]
    assert seen == ["critic 0 abc 0 5", "critic 1 abc 0 3"]


@pytest.mark.parametrize(
    ("flags", "out", "err"),
    [
        ([], [0, 1], [0, 1]),
        (["--redirects", "3"], [], []),
        (["-r1"], [], [0, 1]),
        (["-r", "0:1,1:2"], [1], [0]),
        (["-r", "3", "--tee", "1:2"], [], [1]),
        (["-t", "3", "--local-ranks-filter", "1"], [1], [1]),
    ],
)
def test_the_console_shows_what_is_asked_and_the_log_folder_has_all(user, flags, out, err):
    result = user.run("--nproc-per-node=2", "--log-dir=logs", *flags, *TALK)
    for word, text, ranks in (("out", result.stdout, out), ("err", result.stderr, err)):
        lines = sorted(line for line in text.splitlines() if line.startswith("[rank"))
        assert lines == [f"[rank {rank}] {word} {rank}" for rank in ranks]
    run = RunFolder(user.folder / "logs" / "latest")
    for rank in (0, 1):
        assert sorted(run.log(rank).splitlines()) == [f"err {rank}", f"out {rank}"]
    assert not (user.folder / "ddpd-runs").exists()


def test_the_prefix_template_marks_lines_also_when_the_stored_job_runs_again(user):
    template = "--log-line-prefix-template=[${role_name}${local_rank}]:${rank}@${hostname}: "
    first = user.run("--nproc-per-node=2", "--role=a", "-r0:1", template, *TALK)
    host = user.latest.events("job_started")[0]["host"]
    again = user.run(user.latest.path / "job.yaml")
    assert first.stdout == again.stdout == f"[a1]:1@{host}: out 1\n"


def test_a_signal_to_handle_stops_the_job_and_another_is_only_passed_on(user):
    flags = ["--signals-to-handle=SIGTERM,SIGUSR1", "--shutdown-timeout=0.5", "--max-restarts=1"]
    process = user.start(*flags, SCRIPTS / "signals.py")
    user.latest.wait_for_log("ready", [0])
    process.send_signal(signal.SIGUSR2)
    user.latest.wait_for_log("SIGUSR2", [0])
    process.send_signal(signal.SIGUSR1)

    # The script goes on after USR1, so it takes the timeout to end it: well before the usual 30 s.
    assert process.wait(20) == 128 + signal.SIGUSR1
    assert user.latest.log(0) == "ready\nSIGUSR2\nSIGUSR1\n"
    assert [e["exit_code"] for e in user.latest.events("process_exited")] == [128 + signal.SIGKILL]


REFUSED = [
    ("--nnodes", "4:2", "the smaller number first"),
    ("--nproc-per-node", "xpu", "xpu"),
    ("--rdzv-backend", "etcd", '"etcd" is not supported'),
    ("--rdzv-backend", "etcd-v2", '"etcd-v2" is not supported'),
    ("--rdzv-conf", "protocol", "key=value"),
    ("--rdzv-conf", "keep_alive_max_attempt=0", '"0"'),
    ("--rdzv-conf", "store_type=file", "file"),
    ("--event-log-handler", "console", "events.jsonl"),
    ("--logs-specs", "custom", '"custom" is not supported'),
    ("--duplicate-stdout-filters", "loss", "not supported"),
    ("--duplicate-stderr-filters", "loss", "not supported"),
    ("--print-completion", "bash", "not supported"),
    ("--signals-to-handle", "SIGKILL", "SIGKILL"),
    ("--start-method", "thread", "thread"),
    ("--monitor-interval", "often", "often"),
    ("--redirects", "4", "4"),
    ("--master-port", "65536", "65536"),
]


@pytest.mark.parametrize(("flag", "value", "reason"), REFUSED)
def test_what_cannot_be_honoured_is_refused_by_name(user, flag, value, reason):
    variable = "PET_" + flag[2:].upper().replace("-", "_")
    typed = user.run(flag, value, "train.py", code=2).stderr
    inherited = user.run("train.py", code=2, **{variable: value}).stderr
    for name, complaint in ((flag, typed), (variable, inherited)):
        assert name in complaint
        assert reason in complaint
    assert [path.name for path in user.folder.iterdir()] == ["train.py"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--nproc-per-gpu=2 train.py", 'has an option "--nproc-per-gpu"'),
        ("--rdzv=c10d train.py", "could be --rdzv-backend or"),
        ("--standalone=1 train.py", "--standalone takes no value"),
        ("--nproc-per-node=2 trian.py", 'no script "trian.py"'),
        ("-m --no-python train", "cannot go with --no-python"),
        ("--nnodes=2 train.py", "nothing says where they meet"),
        ("--nnodes=2 --standalone train.py", "means one node"),
        ("--nnodes=2 --rdzv-endpoint=localhost:0 train.py", "has port 0"),
        ("--nnodes=2 --node-rank=2 --master-addr=localhost train.py", "--node-rank"),
        ("--node-rank=1 train.py", "it has 1 node"),
        ("--numa-binding=node train.py", "its own NVIDIA GPU"),
    ],
)
def test_a_line_that_makes_no_job_exits_2(user, words, message):
    assert message in user.run(*words.split(), code=2, CUDA_VISIBLE_DEVICES="").stderr
    assert not user.latest.path.exists()


@pytest.mark.parametrize(
    ("devices", "visible", "choice", "workers"),
    [(3, None, "gpu", 3), (3, "2,0", "auto", 2), (3, "", "gpu", None), (0, None, "gpu", None)],
)
def test_gpus_are_counted_by_their_device_files(user, devices, visible, choice, workers):
    require("unshare", root=True)
    make = f"mount -t tmpfs dev /dev; for n in $(seq {devices}); do touch /dev/nvidia$n; done"
    check = [DDPD, "check", f"--nproc-per-node={choice}", "--no-python", "true"]
    variables = user_environment(CUDA_VISIBLE_DEVICES=visible)
    result = subprocess.run(
        ["unshare", "--mount", "sh", "-ec", make + '; exec "$@"', "sh", *check],
        env={name: value for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
    )
    expected = f"world size {workers}" if workers else "no GPU is visible"
    assert expected in result.stdout + result.stderr


def test_a_virtual_local_rank_on_rocm_sets_both_variables(user):
    user.run("--virtual-local-rank", "--nproc-per-node=2", "train.py", HIP_VISIBLE_DEVICES="4,6")
    seen = user.seen_by(1)
    assert (seen["HIP_VISIBLE_DEVICES"], seen["CUDA_VISIBLE_DEVICES"]) == ("6", "6")
