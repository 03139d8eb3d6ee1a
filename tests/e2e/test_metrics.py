"""The endpoint, and what a real Prometheus makes of it."""

import contextlib
import json
import re
import shutil
import socket
import subprocess
import urllib.error

import pytest

import parallel_jobs
from harness import ROOT, Service, ddpd, free_port, http_get, preloaded, python, shell, wait_for
from prometheus import discovering, prometheus
from stranger import alone_in_elastic_job

GOLDEN = ROOT / "tests" / "e2e" / "golden" / "metrics.txt"
UNTIL_GO = "until [ -e go ]; do sleep 0.01; done"


def test_prometheus_counts_every_bucket_of_a_python_and_a_cpp_job(start, tmp_path):
    then_wait = ["bash", "-c", f'"$@" && echo trained && {UNTIL_GO}', "bash"]
    runs = {
        "script": start([*then_wait, *preloaded("counted.py")], workers=2, name="script"),
        "cpp": start([*then_wait, "ddpd-trainer", "--steps", "40"], workers=2, name="cpp"),
    }
    for run in runs.values():
        run.wait_for_log("trained", [0, 1])
    # The script asks its reducer. The trainer's parameters fit into one bucket.
    reduced = {"script": int(re.search(r"buckets (\d+)", runs["script"].log(0))[1]), "cpp": 40}
    assert reduced["script"] > 100

    targets = (run.node / "targets.json" for run in runs.values())
    with prometheus(tmp_path, discovering(*targets)) as server:
        query = server.values
        wait_for(lambda: query("sum(up)") == [2], "both jobs to be scraped")
        for name, run in runs.items():
            hook = "ddpd_hook_duration_seconds"
            assert query(f'{hook}_count{{job_name="{name}"}}') == [reduced[name]] * 2
            (p99,) = query(
                f'histogram_quantile(0.99, sum by (le) ({hook}_bucket{{job_name="{name}"}}))'
            )
            (run.folder / "go").touch()
            (span,) = (s for s in run.wait().report["latencies"] if s["metric"] == hook)
            assert p99 == pytest.approx(span["overall"]["p99"], rel=0.7)


def test_a_late_rank_shows_as_hook_latency_on_the_other(start):
    run = start(preloaded("delayed.py"), workers=2).wait()

    def median(metric, rank, **labels):
        spans = run.report["latencies"]
        (span,) = (
            s for s in spans if s["metric"] == metric and labels.items() <= s["labels"].items()
        )
        return span["ranks"][str(rank)]["p50"]

    hook, phase = "ddpd_hook_duration_seconds", "ddpd_phase_duration_seconds"
    about_50_ms = pytest.approx(0.055, abs=0.015)
    assert median(hook, 0, model="LateData") == about_50_ms
    assert median(hook, 1, model="LateData") < 0.02
    assert median("ddpd_step_duration_seconds", 1, model="LateData") > 0.05

    # A phase's time excludes waiting, so a slow phase shows only on the slow rank.
    assert median(phase, 0, model="LateData", phase="backward") < 0.02
    for model, slow, other in (
        ("Forward", "forward", "backward"),
        ("Backward", "backward", "forward"),
    ):
        assert median(phase, 1, model=f"Slow{model}", phase=slow) == about_50_ms
        assert median(phase, 1, model=f"Slow{model}", phase=other) < 0.02
        assert median(phase, 0, model=f"Slow{model}", phase=slow) < 0.02

    def waited(rank, source):
        return run.metrics.sum("ddpd_comm_wait_seconds_total", rank=rank, source=source)

    assert waited(0, "gradients") - waited(1, "gradients") == pytest.approx(3 * 20 * 0.05, rel=0.3)
    assert waited(1, "buffers") - waited(0, "buffers") == pytest.approx(20 * 0.05, rel=0.3)
    assert median(phase, 1, model="Buffers", phase="forward") < 0.02


@pytest.fixture(scope="module")
def every_metric(start_shared, tmp_path_factory, with_all_verdicts):
    misuse = "import ddpd; ddpd.record_end('never', 'started')"
    trainer = "ddpd-trainer --steps 3 --workload sparse"
    servers = start_shared(
        shell(f'{trainer}; python -c "{misuse}"'),
        workers=2,
        hook="rpc",
        metrics={"listen": 0, "per_bucket": True},
    )
    lossy = start_shared(trainer, workers=2, hook="int8", name='a "quoted"\\\nname')
    pipeline = start_shared(parallel_jobs.command(kind="ScheduleGPipe", device="sim", steps=2), 2)
    elastic = start_shared(
        trainer, **alone_in_elastic_job(free_port(), tmp_path_factory.mktemp("home"))
    )
    with contextlib.closing(Service(tmp_path_factory.mktemp("service"), {}, {})) as service:
        pages = [run.wait().metrics for run in (servers, lossy, pipeline, elastic)]
        return [*pages, with_all_verdicts[0].metrics, service.scrape()]


def test_names_types_and_labels_are_the_golden_ones_and_documented(every_metric):
    found = set()
    for page in every_metric:
        for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", page.text, re.MULTILINE):
            labels, _ = page.select(f"{name}_count" if kind == "histogram" else name)[0]
            found.add(" ".join([name, kind, *sorted(labels)]))
    assert sorted(found) == GOLDEN.read_text().splitlines()
    manual = (ROOT / "docs" / "metrics.md").read_text()
    assert [line for line in found if f"`{line.split()[0]}`" not in manual] == []


def test_histograms_reach_from_a_microsecond_to_minutes(every_metric):
    buckets = every_metric[0].select("ddpd_step_duration_seconds_bucket", rank=0)
    bounds = sorted(float(labels["le"]) for labels, _ in buckets)
    assert (bounds[0], bounds[-2]) == (1e-6, 1000)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is in Debian's prometheus")
def test_promtool_accepts_the_page(every_metric):
    for page in every_metric:
        check = ["promtool", "check", "metrics"]
        result = subprocess.run(check, input=page.text, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    assert every_metric[1].hook_calls(job_name='a "quoted"\\\nname') > 0


def test_series_past_the_limit_are_dropped_and_counted(start):
    code = "import ddpd\nfor n in range(300): ddpd.record_start('t', n, n); ddpd.record_end('t', n)"
    run = start(python(code)).wait()
    assert len(run.metrics.select("ddpd_span_duration_seconds_count")) == 256
    assert run.metrics.sum("ddpd_series_dropped_total") == 44
    assert "dropped 44 times" in run.stderr


def test_a_taken_port_gives_a_warning_and_a_free_one(start):
    first = start(shell(UNTIL_GO), name="first")
    second = start(shell(UNTIL_GO), name="second", metrics={"listen": first.address})
    targets = second.path / "node-0" / "targets.json"
    wait_for(targets.exists, "the targets file")
    assert f"warning: cannot listen on {first.address}: Address already in use" in second.stderr
    assert json.loads(targets.read_text())[0]["targets"] == [second.address] != [first.address]
    for name, run in (("first", first), ("second", second)):
        assert run.scrape().sum("ddpd_job_info", job_name=name) == 1


def test_an_address_of_another_host_is_refused(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "command: [touch, started]\nmetrics: {listen: '192.0.2.1:0'}"
    )
    result = ddpd("run", tmp_path / "job.yaml")
    assert result.returncode == 2
    assert "is not an address of this host" in result.stderr
    assert not (tmp_path / "started").exists()


def test_idle_and_malformed_clients_delay_neither_scrapes_nor_the_exit(start):
    run = start(shell(UNTIL_GO))
    host, port = run.address.split(":")
    with contextlib.ExitStack() as clients:
        for opening in [b""] * 200 + [b"GET /metr"] * 50 + [b"\xff" * 50000]:
            client = clients.enter_context(socket.create_connection((host, int(port))))
            client.sendall(opening)
        assert http_get(f"http://{run.address}/healthz") == "ok\n"
        assert run.scrape().sum("ddpd_worker_up") == 1
        with pytest.raises(urllib.error.HTTPError, match="404"):
            http_get(f"http://{run.address}/../job.yaml")
        (run.folder / "go").touch()
        run.wait()
