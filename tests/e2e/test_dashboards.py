"""The dashboards and rules, against a real Prometheus."""

import contextlib
import http.server
import itertools
import json
import math
import os
import re
import signal
import threading
import time
import urllib.parse
from types import SimpleNamespace

import pytest

from grafana import (
    BOARDS,
    ODD,
    PLAIN,
    Viewer,
    each_board,
    links,
    panel,
    panels,
    rules,
    shipped_configuration,
)
from harness import Service, free_port, preloaded, require, shell, some
from prometheus import prometheus
from stranger import STOP, Stranger, alone_in_elastic_job

# Real jobs

PACE = {"forward": 0.03, "backward": 0.07, "rest": 0.12, "link": 0.06}
DELAY = 0.15
GRADIENT_BYTES = 4 * (64 * 64 + 64)


def set_pace(folder, *ranks):
    (folder / "draft").write_text(json.dumps(dict(enumerate(ranks))))
    (folder / "draft").replace(folder / "pace")


def late(part, delay=DELAY):
    return PACE | {part: PACE[part] + delay}


@pytest.fixture(scope="module")
def history(start_shared, tmp_path_factory):
    """Puts two jobs and a service through all that the dashboards show. Yields each stage's time.

    PLAIN's rank 1 is late in forward, a stranger writes to its store, and then its link gets slow.
    ODD's rank 0 is late in loading data under rpc, and then in backward under int8; then it hangs,
    and the job restarts 3 times.
    """
    require("prometheus")
    folder = tmp_path_factory.mktemp("history")
    plain, odd, targets = (folder / name for name in ("plain", "odd", "targets"))
    for made in (plain, odd, targets):
        made.mkdir()
    set_pace(plain, PACE, late("forward"))
    set_pace(odd, late("rest"), PACE)
    metrics = {"listen": "127.0.0.1:0", "discovery_dir": str(targets)}
    command = preloaded("paced.py", "--own-hook")
    port = free_port()
    plain_run = start_shared(
        command,
        2,
        name=PLAIN,
        workdir=str(plain),
        metrics=metrics,
        **alone_in_elastic_job(port, folder),
    )
    attempts = 'case $TORCHELASTIC_RESTART_COUNT in 0) exec "$@";; 3) exec sleep 999;; esac; exit 1'
    odd_run = start_shared(
        [*shell(attempts), "bash", *preloaded("paced.py", "--drift")],
        2,
        name=ODD,
        workdir=str(odd),
        hook="rpc",
        metrics=metrics | {"per_bucket": True},
        stall={"warn_after": "2s"},
        restart={"max": 3, "backoff": "10ms"},
        stop_grace="100ms",
    )
    jobs = {"done": {"command": "true"}, "back`tick": {"command": "true"}}
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(contextlib.closing(Service(folder / "service", {}, jobs)))
        configuration = shipped_configuration(targets, service.address, "250ms", "500ms")
        server = stack.enter_context(prometheus(folder, configuration))
        start = time.time()

        until = server.wait_for

        def alert(name):
            return f'ALERTS{{alertname="Ddpd{name}"}}'

        steps = "ddpd_step_duration_seconds_count"
        until(f"count({steps} - min_over_time({steps}[2m]) >= 16) == 4")
        stages = {"steady": until("count(straggler:ddpd_excess:ratio2m offset 500ms) == 2")}

        Stranger(port).say(STOP, {})
        set_pace(plain, late("link", 0.6), late("link", 0.6))
        odd_run.client("switch-hook", "int8")
        set_pace(odd, late("backward", 0.7), PACE)
        until(alert("HookLatencyRegression"))
        stages["switched"] = until('straggler:ddpd_excess:ratio2m{phase="backward"} offset 500ms')

        set_pace(odd, late("rest", 999), PACE)
        # Hold the stall for two intervals, so that every graph has a point inside it.
        stages["stalled"] = until(alert("JobStalled"), ago=1)

        service.close()
        os.kill(odd_run.pid_of(0), signal.SIGKILL)
        until(f"{alert('RestartLoop')} and on () {alert('DaemonDown')}")
        stages["end"] = until("ddpd_job_restarts_total offset 1s == 3")
        groups = server.api("rules")["groups"]
        server.freeze()
        plain_run.close()
        odd_run.close()

        def view(stage, **chosen):
            return Viewer(server, start, stages[stage], **chosen)

        yield SimpleNamespace(groups=groups, view=view, stages=stages)


@each_board
def test_every_query_of_every_panel_has_data_with_the_labels_that_it_shows(history, board):
    for shown in some(panels(board)):
        for target in some(shown["targets"]):
            where = f"{shown['title']}, {target['refId']}: {target['expr']}"
            stages = ["end"] if target["range"] else history.stages
            found = [s for stage in stages for s in history.view(stage, job=ODD).ask(target)]
            assert found, where
            for labels, values in found:
                assert all(map(math.isfinite, some(values))), where
                legend = re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))
                assert set(legend) <= labels.keys(), where
                if shown["type"] == "table":
                    titled = shown["transformations"][-1]["options"]["renameByName"]
                    assert labels.keys() <= titled.keys(), where


def test_every_rule_has_data(history):
    for rule in some(rules()):
        assert history.view("end").graph(rule["expr"]), rule
    loaded = [rule for group in history.groups for rule in group["rules"]]
    assert len(loaded) == len(rules())
    assert [rule for rule in loaded if rule["health"] != "ok"] == []


@each_board
def test_variables_offer_the_jobs_and_the_chosen_jobs_ranks(history, board):
    expected = {"job": {PLAIN, ODD, "done"}, "jobs": {PLAIN, ODD, "done"}, "rank": {"0", "1"}}
    for variable in some(board["templating"]["list"][1:]):
        assert history.view("end", job=ODD).options(variable) == expected[variable["name"]]


@each_board
def test_annotations_mark_the_switch_the_stall_and_the_restarts(history, board):
    def marks(stage, job):
        view = history.view(stage, job=job, jobs=job)
        return {a["name"]: view.graph(a["expr"]) for a in board["annotations"]["list"]}

    found = marks("end", ODD)
    assert found["Hook switch"] == [({"job_name": ODD, "hook": "int8"}, [1])]
    ((_, restarts),) = found["Restart"]
    assert restarts == sorted(set(restarts))
    assert restarts[-1] == 3
    assert found["Stall"]
    before = marks("steady", ODD)
    assert before["Hook switch"] == before["Restart"] == []
    assert not any(marks("end", PLAIN).values())


@each_board
def test_a_stall_is_marked_however_far_apart_a_graphs_points_are(history, board):
    (stall,) = (a["expr"] for a in board["annotations"]["list"] if a["name"] == "Stall")
    during, after = (history.view(stage, job=ODD, jobs=ODD) for stage in ("stalled", "end"))
    mark = [({"job_name": ODD}, 1)]
    assert after.last_point(stall, interval="10m") == mark
    assert during.last_point(stall, interval="1ms") == mark
    assert after.last_point(stall, interval="1ms") == []


def test_a_known_delay_shows_in_the_breakdown(history):
    def about(seconds):
        return pytest.approx(seconds + 0.005, rel=0.25, abs=0.015)

    def breakdown(pace, waited):
        parts = {part: about(pace[part]) for part in ("forward", "backward")}
        # `rest` is a remainder, so it absorbs the other parts' errors and any unfinished step.
        parts["rest"] = pytest.approx(pace["rest"], abs=0.045)
        return parts | {
            "exposed communication": about(pace["link"]),
            "waiting for a late rank": about(waited),
        }

    expected = {"0": breakdown(PACE, DELAY), "1": breakdown(late("forward"), 0)}
    view = history.view("steady", job=PLAIN)
    rows = view.table(panel("job", "Ranks"), "rank")
    for rank, parts in expected.items():
        assert history.view("steady", job=PLAIN, rank=rank).lines("job", "Step breakdown") == parts
        assert {part: rows[rank][part.capitalize()] for part in parts} == parts
    step = view.figure("job", "Step")
    assert step == about(sum(PACE.values()) + DELAY)
    assert sum(view.lines("job", "Step breakdown").values()) == pytest.approx(step, rel=0.1)
    assert view.figure("job", "Waiting") * step == about(PACE["link"] + DELAY / 2)
    assert view.lines("job", "Where the slowest rank loses time")["forward"] == about(DELAY)


@pytest.mark.parametrize(
    ("stage", "job", "rank", "phase", "cause"),
    [
        ("steady", PLAIN, "1", "forward", "forward"),
        ("steady", ODD, "0", "rest", "other"),
        ("switched", ODD, "0", "backward", "backward"),
    ],
    ids=["forward", "rest", "backward"],
)
def test_the_straggler_is_named_with_its_phase(history, stage, job, rank, phase, cause):
    view = history.view(stage, job=job)
    assert list(view.lines("job", "Straggler")) == [f"rank {rank}: {cause}"]
    row = view.table(panel("fleet", "Each job"), "job_name")[job]
    assert (row["Straggler"], row["Its phase"], row["Ranks up"]) == (rank, phase, 2)


def test_the_hooks_figures_are_those_of_the_known_job(history):
    latency = history.view("steady", job=PLAIN).table(panel("hooks", "Ranks"), "rank")
    assert latency["0"]["p50"] == pytest.approx(PACE["link"] + DELAY, rel=0.5)
    assert latency["1"]["p50"] == pytest.approx(PACE["link"], rel=0.6)

    view = history.view("steady", job=ODD)
    in_a_step = view.lines("hooks", "Bytes in a step")
    assert in_a_step["gradient"] == in_a_step["sent"] == pytest.approx(GRADIENT_BYTES, rel=0.2)
    assert view.lines("hooks", "Ranks that arrive last")["rank 0"] > 0.8
    ranks = view.table(panel("hooks", "Ranks"), "rank")
    assert ranks["1"]["Bandwidth"] == pytest.approx(GRADIENT_BYTES / DELAY, rel=0.4)
    assert ranks["0"]["Bandwidth"] > 2 * ranks["1"]["Bandwidth"]
    assert 0 < history.view("switched", job=ODD).figure("hooks", "Bytes saved") < 0.75


def test_a_stall_and_a_restart_loop_show_on_their_job_alone(history):
    awaited = panel("job", "Ranks that were waited for")
    for stage, stalled in (("stalled", 1), ("end", 0)):
        view = history.view(stage, job=ODD)
        rows = view.table(awaited, "rank")
        assert {rank: row["Still stalled"] for rank, row in rows.items()} == {"0": stalled}
        assert view.figure("job", "Stalled") == view.figure("fleet", "Stalled jobs") == stalled
    assert view.figure("job", "Restarts") == view.figure("fleet", "Restarts") == 3
    assert view.figure("fleet", "Daemons down") == 1
    other = history.view("stalled", job=PLAIN, jobs=[PLAIN, "done"])
    assert other.figure("job", "Stalled") == other.figure("fleet", "Stalled jobs") == 0
    assert other.figure("fleet", "Jobs") == 1


def test_a_name_is_no_pattern_and_survives_a_link(history):
    assert history.view("steady", job=".*").lines("job", "Hook") == {}
    assert list(history.view("steady", job=ODD).lines("job", "Hook")) == ["rpc on 2 ranks"]
    view = history.view("end", job=ODD, datasource="x", **{"__value.raw": ODD})
    for url in some(url for b in BOARDS.values() for p in panels(b) for url in links(p)):
        filled = urllib.parse.urlsplit(view.fill(url))
        assert urllib.parse.parse_qs(filled.query)["var-job"] == [ODD]


# A made-up job of 512 ranks


def large_job_metrics(seconds):
    """Yields the metrics of 64 daemons. Rank 300 is always slowest; the runners-up vary."""
    for node, rank in itertools.product(range(64), range(8)):
        job = f'job_name="crowd",instance="node{node}"'
        if rank == 0:
            yield f'ddpd_job_info{{{job},hook="rpc",world_size="512"}} 1'
            yield f"ddpd_job_restarts_total{{{job}}} 2"
            yield f"ddpd_job_stalled{{{job}}} 1"
        rank += 8 * node
        own = f'{job},rank="{rank}"'
        hook = f'{own},hook="rpc",op="rpc_dense"'
        jitter = 0.02 * math.sin(rank + 2 * seconds)
        waited = 0.25 * seconds if rank == 300 else 0.5 * seconds + jitter
        yield f"ddpd_worker_up{{{own}}} 1"
        yield f"ddpd_last_progress_timestamp_seconds{{{own}}} 0"
        yield f"ddpd_step_duration_seconds_sum{{{own}}} {seconds}"
        yield f"ddpd_step_duration_seconds_count{{{own}}} {seconds}"
        yield f'ddpd_comm_wait_seconds_total{{{own},source="gradients"}} {waited}'
        yield f"ddpd_hook_sent_bytes_total{{{hook}}} {seconds}"
        yield f"ddpd_hook_busy_seconds_total{{{hook}}} {waited}"
        yield f'ddpd_hook_duration_seconds_bucket{{{hook},le="0.1"}} {seconds - waited}'
        yield f'ddpd_hook_duration_seconds_bucket{{{hook},le="1"}} {seconds}'
        yield f'ddpd_hook_duration_seconds_bucket{{{hook},le="+Inf"}} {seconds}'
        server = f'{job},rank="server-0",last_rank="{rank}"'
        yield f"ddpd_server_last_arrivals_total{{{server}}} {seconds - waited}"


class LargeJobHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(
            "".join(f"{line}\n" for line in large_job_metrics(time.monotonic())).encode()
        )

    def log_message(self, *_):
        pass


def test_512_ranks_on_64_nodes_make_few_lines_and_one_job(tmp_path):
    require("prometheus")
    with contextlib.ExitStack() as stack:
        daemons = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), LargeJobHandler))
        threading.Thread(target=daemons.serve_forever, args=[0.05]).start()
        stack.callback(daemons.shutdown)
        address = f"127.0.0.1:{daemons.server_port}"
        configuration = shipped_configuration(tmp_path, address, "1s", "1s")
        configuration["scrape_configs"][1]["honor_labels"] = True
        server = stack.enter_context(prometheus(tmp_path, configuration))
        start = time.time()
        end = server.wait_for(
            'count_over_time(rank:ddpd_hook_duration_seconds:p99_2m{rank="0"}[1m]) >= 3'
            " and on () count_over_time(straggler:ddpd_excess:ratio2m[1m]) >= 3"
            " and on () ddpd_job_restarts_total",
            ago=1.5,
        )
        server.freeze()
        view = Viewer(server, start, end, job="crowd")

        for shown in some(p for board in BOARDS.values() for p in panels(board)):
            if most := {"stat": 1, "timeseries": 5}.get(shown["type"]):
                assert sum(len(view.ask(t)) for t in some(shown["targets"])) <= most, shown["title"]
        assert len(view.lines("hooks", "p95, highest ranks")) == 5
        assert "rank 300" in view.lines("job", "Slowest ranks")
        assert "rank 300" in view.lines("hooks", "Ranks that arrive last")
        assert list(view.lines("job", "Straggler")) == ["rank 300: rest"]
        assert len(view.table(panel("job", "Ranks"), "rank")) == 512
        assert view.figure("job", "Restarts") == 2
        assert view.figure("fleet", "Ranks up") == 512
        assert view.figure("fleet", "Jobs") == view.figure("fleet", "Stalled jobs") == 1
