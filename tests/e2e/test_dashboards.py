"""The dashboards and rules, by schema and against a real Prometheus. Nothing is rendered."""

import contextlib
import http.server
import itertools
import json
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.parse
from types import SimpleNamespace

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from harness import DEADLINE, ROOT, Service, require, script, shell
from prometheus import prometheus

FOLDER = ROOT / "dashboards"
RULES = FOLDER / "prometheus"
BOARDS = {file.stem: json.loads(file.read_text()) for file in sorted(FOLDER.glob("json/*.json"))}
each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)

ODD = 'a "b" \'c\'\n.*(d|e)\\ <script>/../&,rank="7"}é'
PLAIN = "plain"


def load(name):
    return yaml.safe_load((FOLDER / name).read_text())


def panels(board):
    """With those of folded rows, and without the rows."""
    nested = (p.get("panels", []) if p["type"] == "row" else [p] for p in board["panels"])
    return list(itertools.chain(*nested))


def panel(board, title):
    (found,) = (p for p in panels(BOARDS[board]) if p["title"] == title)
    return found


def rules():
    groups = load("prometheus/recording.yml")["groups"] + load("prometheus/alerts.yml")["groups"]
    return [rule for group in groups for rule in group["rules"]]


def links(panel):
    settings = (s for o in panel["fieldConfig"].get("overrides", []) for s in o["properties"])
    return [link["url"] for s in settings if s["id"] == "links" for link in s["value"]]


class Viewer:
    """Sends a dashboard's queries as Grafana does, for the time from `start` to `end`."""

    def __init__(self, server, start, end, **chosen):
        self.server, self.start, self.end, self.chosen = server, start, end, chosen

    def fill(self, text):
        def formatted(match):
            name, form = match.groups()
            if name not in self.chosen:
                variables = (v for b in BOARDS.values() for v in b["templating"]["list"])
                return next(v["allValue"] for v in variables if v["name"] == name)
            if form == "percentencode":
                return urllib.parse.quote(self.chosen[name], safe="")
            assert form == "regex"
            values = self.chosen[name]
            values = [values] if isinstance(values, str) else values
            escaped = [re.sub(r"[][\\^$*+?.()|{}/]", r"\\\g<0>", value) for value in values]
            return escaped[0] if len(escaped) == 1 else f"({'|'.join(escaped)})"

        text = text.replace("$__range", f"{math.ceil(self.end - self.start)}s")
        text = text.replace("$__rate_interval", "4s").replace("$__interval", "500ms")
        return re.sub(r"\$\{([\w.]+):(\w+)\}", formatted, text)

    def graph(self, expression):
        return self.server.query_range(self.fill(expression), self.start, self.end, 0.5)

    def ask(self, target):
        if target["range"]:
            return self.graph(target["expr"])
        return [(k, [v]) for k, v in self.server.query(self.fill(target["expr"]), self.end)]

    def lines(self, board, title):
        """Each legend's last value."""
        return {
            re.sub(r"\{\{(\w+)\}\}", lambda m, k=labels: k[m[1]], t.get("legendFormat", "")): v[-1]
            for t in panel(board, title)["targets"]
            for labels, v in self.ask(t)
        }

    def figure(self, board, title):
        (value,) = self.lines(board, title).values()
        return value

    def table(self, shown, key):
        """The rows by their label `key`, with the columns' titles."""
        options = shown["transformations"][-1]["options"]
        rows = {}
        for target in shown["targets"]:
            field = f"Value #{target['refId']}" if len(shown["targets"]) > 1 else "Value"
            for labels, (value,) in self.ask(target):
                cells = (labels | {field: value}).items()
                rows.setdefault(labels[key], {}).update(
                    (options["renameByName"][k], v) for k, v in cells if k in options["indexByName"]
                )
        return rows

    def options(self, variable):
        span = {"start": self.start, "end": self.end}
        query = self.fill(variable["query"])
        if asked := re.fullmatch(r"label_values\((.+), (\w+)\)", query):
            return set(self.server.api(f"label/{asked[2]}/values", {"match[]": asked[1]} | span))
        found = self.server.api("series", {"match[]": query} | span)
        texts = (",".join(f'{k}="{v}"' for k, v in labels.items()) for labels in found)
        return {re.search(variable["regex"].strip("/"), text)[1] for text in texts}


def shipped_configuration(discovery, service, scrapes, evaluations):
    """With other addresses, and faster."""
    configuration = load("prometheus/prometheus.yml")
    configuration["global"] = {"scrape_interval": scrapes, "evaluation_interval": evaluations}
    configuration["rule_files"] = [str(RULES / name) for name in configuration["rule_files"]]
    runs, services = configuration["scrape_configs"]
    runs["file_sd_configs"][0]["files"] = [f"{discovery}/*.json"]
    services["static_configs"][0]["targets"] = [service]
    return configuration


# The files themselves


def test_the_committed_json_is_the_generators(tmp_path):
    subprocess.run([sys.executable, "-m", "dashboards.generator", tmp_path], cwd=ROOT, check=True)
    made, committed = (
        {file.name: file.read_text() for file in folder.iterdir()}
        for folder in (tmp_path, FOLDER / "json")
    )
    assert made == committed, "run: ./dev exec python -m dashboards.generator"


@each_board
def test_grafanas_models_keep_all_of_a_dashboard(board):
    register_default_plugins()
    kept = json.loads(JSONEncoder().encode(Dashboard.from_json(board)))
    for control in kept["links"] + kept["annotations"]["list"]:
        del control["placement"]  # which the models always add
    assert kept == board


@each_board
def test_panels_have_their_own_ids_and_places(board):
    everything = panels(board) + [p for p in board["panels"] if p["type"] == "row"]
    assert len({p["id"] for p in everything}) == len(everything)
    cells = [
        (x, y)
        for place in (p["gridPos"] for p in everything)
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]
    assert sorted(cells) == list(itertools.product(range(24), range(len(cells) // 24)))


@each_board
def test_panels_have_units_descriptions_and_the_chosen_data_source(board):
    known = {unit for name, unit in vars(units).items() if name[0].isupper()}
    for shown in panels(board):
        assert shown["description"].endswith(".")
        assert shown["fieldConfig"]["defaults"]["unit"] in known
        assert len({target["refId"] for target in shown["targets"]}) == len(shown["targets"]) > 0
        for user in (shown, *shown["targets"], *board["annotations"]["list"]):
            assert user["datasource"] == {"type": "prometheus", "uid": "${datasource}"}


@each_board
def test_variables_are_used_only_where_they_stay_text(board):
    names = [variable["name"] for variable in board["templating"]["list"]]
    assert names in (["datasource", "jobs"], ["datasource", "job", "rank"])
    chosen = "|".join(names[1:])
    safe = (
        rf"=~`\$\{{({chosen}):regex\}}`|=\$\{{(datasource|{chosen}|__value.raw):percentencode\}}"
        r'|"\$\{datasource\}"|\$\{__url_time_range\}|\$(__range|__rate_interval|__interval|__all|1)\b'
    )
    assert "$" not in re.sub(safe, "", json.dumps(board))


@each_board
def test_links_lead_to_the_other_dashboards(board):
    (others,) = board["links"]
    assert all(others["tags"] == other["tags"] for other in BOARDS.values())
    urls = [url for shown in panels(board) for url in links(shown)]
    assert urls
    urls += [rule["annotations"]["dashboard"] for rule in rules() if "alert" in rule]
    for url in urls:
        (goal,) = (b for b in BOARDS.values() if b["uid"] == re.search(r"/d/([\w-]+)", url)[1])
        assert set(re.findall(r"var-(\w+)", url)) <= {v["name"] for v in goal["templating"]["list"]}


def test_no_query_needs_what_prometheus_3_changed():
    """It rewrites le="1" as "1.0", and leaves the left end out of a subquery's range."""
    queries = [t["expr"] for b in BOARDS.values() for p in panels(b) for t in p["targets"]]
    queries += [rule["expr"] for rule in rules()]
    assert [query for query in queries if re.search(r"\ble *[=!]|\[\$?\w+:\w*\]", query)] == []


def test_compose_and_provisioning_agree_and_stay_on_loopback():
    services = load("compose.yaml")["services"]
    mounts = {}
    for service in services.values():
        assert re.fullmatch(r"\w+/\w+:v?[\d.]+", service["image"])
        assert service["network_mode"] == "host"
        for volume in service["volumes"]:
            source, target = re.fullmatch(r"(.+):(/[^:]+)(?::ro)?", volume).groups()
            assert not source.startswith("./") or (FOLDER / source).is_dir()
            mounts[target] = source
    configuration = load("prometheus/prometheus.yml")
    (pattern,) = configuration["scrape_configs"][0]["file_sd_configs"][0]["files"]
    assert mounts[os.path.dirname(pattern)].startswith("${DDPD_DISCOVERY_DIR")
    (provider,) = load("provisioning/dashboards/ddpd.yml")["providers"]
    assert mounts[provider["options"]["path"]] == "./json"
    (source,) = load("provisioning/datasources/ddpd.yml")["datasources"]
    assert source["jsonData"]["timeInterval"] == configuration["global"]["scrape_interval"]
    assert source["url"] == "http://127.0.0.1:9090"
    assert "--web.listen-address=127.0.0.1:9090" in services["prometheus"]["command"]
    assert services["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"


@pytest.mark.parametrize(
    "arguments",
    [
        "check config prometheus.yml",
        "check rules recording.yml alerts.yml",
        "test rules recording_test.yml alerts_test.yml",
    ],
)
def test_promtool_passes(arguments):
    require("promtool")
    command = ["promtool", *arguments.split()]
    result = subprocess.run(command, cwd=RULES, capture_output=True, text=True, timeout=DEADLINE)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_has_advice_a_line_in_the_manual_and_a_test_either_way():
    tests = load("prometheus/alerts_test.yml")["tests"]
    cases = {(c["alertname"], "exp_alerts" in c) for t in tests for c in t["alert_rule_test"]}
    alerts = {rule["alert"]: rule for rule in rules() if "alert" in rule}
    assert cases == set(itertools.product(alerts, (True, False)))
    manual = (ROOT / "docs" / "grafana.md").read_text()
    for name, rule in alerts.items():
        assert rule["annotations"].keys() == {"summary", "action", "dashboard"}
        assert f"`{name}`" in manual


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
def story(start_shared, tmp_path_factory):
    """Two jobs and a service go through all that the dashboards show. Yields its moments.

    PLAIN's rank 1 is late in forward, and then its link gets slow. ODD's rank 0 is late in loading
    data under rpc, and then in backward under int8; then it hangs, and the job restarts 3 times.
    """
    require("prometheus")
    folder = tmp_path_factory.mktemp("story")
    plain, odd, targets = (folder / name for name in ("plain", "odd", "targets"))
    for made in (plain, odd, targets):
        made.mkdir()
    set_pace(plain, PACE, late("forward"))
    set_pace(odd, late("rest"), PACE)
    metrics = {"listen": "127.0.0.1:0", "discovery_dir": str(targets)}
    command = script("paced.py", "--own-hook")
    plain_run = start_shared(command, 2, name=PLAIN, workdir=str(plain), metrics=metrics)
    attempts = 'case $TORCHELASTIC_RESTART_COUNT in 0) exec "$@";; 3) exec sleep 999;; esac; exit 1'
    odd_run = start_shared(
        [*shell(attempts), "bash", *script("paced.py")],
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
        moments = {"steady": until(f"count({steps} - min_over_time({steps}[2m]) >= 16) == 4")}

        set_pace(plain, late("link", 0.6), late("link", 0.6))
        odd_run.client("switch-hook", "int8")
        set_pace(odd, late("backward", 1.2), PACE)
        until(alert("HookLatencyRegression"))
        moments["switched"] = until('straggler:ddpd_excess:ratio2m{phase="backward"} offset 500ms')

        set_pace(odd, late("rest", 999), PACE)
        moments["stalled"] = until(alert("JobStalled"))

        service.close()
        os.kill(odd_run.pid_of(0), signal.SIGKILL)
        until(f"{alert('RestartLoop')} and on () {alert('DaemonDown')}")
        moments["end"] = until("ddpd_job_restarts_total offset 1s == 3")
        groups = server.api("rules")["groups"]
        server.freeze()
        plain_run.close()
        odd_run.close()

        def view(moment, **chosen):
            return Viewer(server, start, moments[moment], **chosen)

        yield SimpleNamespace(groups=groups, view=view, moments=moments)


@each_board
def test_every_query_of_every_panel_has_data_with_the_labels_that_it_shows(story, board):
    for shown in panels(board):
        for target in shown["targets"]:
            where = f"{shown['title']}, {target['refId']}: {target['expr']}"
            moments = ["end"] if target["range"] else story.moments
            found = [s for moment in moments for s in story.view(moment, job=ODD).ask(target)]
            assert found, where
            for labels, values in found:
                assert all(map(math.isfinite, values)), where
                legend = re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))
                assert set(legend) <= labels.keys(), where
                if shown["type"] == "table":
                    titled = shown["transformations"][-1]["options"]["renameByName"]
                    assert labels.keys() <= titled.keys(), where


def test_every_rule_has_data(story):
    for rule in rules():
        assert story.view("end").graph(rule["expr"]), rule
    loaded = [rule for group in story.groups for rule in group["rules"]]
    assert len(loaded) == len(rules())
    assert [rule for rule in loaded if rule["health"] != "ok"] == []


@each_board
def test_variables_offer_the_jobs_and_the_chosen_jobs_ranks(story, board):
    expected = {"job": {PLAIN, ODD, "done"}, "jobs": {PLAIN, ODD, "done"}, "rank": {"0", "1"}}
    for variable in board["templating"]["list"][1:]:
        assert story.view("end", job=ODD).options(variable) == expected[variable["name"]]


@each_board
def test_annotations_mark_the_switch_the_stall_and_the_restarts(story, board):
    def marks(moment, job):
        view = story.view(moment, job=job, jobs=job)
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


def test_a_known_delay_shows_in_the_breakdown(story):
    def about(seconds):
        return pytest.approx(seconds + 0.005, rel=0.25, abs=0.015)

    def breakdown(pace, waited):
        parts = {part: about(pace[part]) for part in ("forward", "backward")}
        # It takes the others' errors, and the passes of a step that has not ended.
        parts["rest"] = pytest.approx(pace["rest"], abs=0.045)
        return parts | {"transfer": about(pace["link"]), "waiting for a late rank": about(waited)}

    expected = {"0": breakdown(PACE, DELAY), "1": breakdown(late("forward"), 0)}
    view = story.view("steady", job=PLAIN)
    rows = view.table(panel("job", "Ranks"), "rank")
    for rank, parts in expected.items():
        assert story.view("steady", job=PLAIN, rank=rank).lines("job", "Step breakdown") == parts
        assert {part: rows[rank][part.capitalize()] for part in parts} == parts
    step = view.figure("job", "Step")
    assert step == about(sum(PACE.values()) + DELAY)
    assert sum(view.lines("job", "Step breakdown").values()) == pytest.approx(step, rel=0.1)
    assert view.figure("job", "Waiting") * step == about(PACE["link"] + DELAY / 2)
    assert view.lines("job", "Where the slowest rank loses time")["forward"] == about(DELAY)


@pytest.mark.parametrize(
    ("moment", "job", "rank", "phase"),
    [
        ("steady", PLAIN, "1", "forward"),
        ("steady", ODD, "0", "rest"),
        ("switched", ODD, "0", "backward"),
    ],
    ids=["forward", "rest", "backward"],
)
def test_the_straggler_is_named_with_its_phase(story, moment, job, rank, phase):
    view = story.view(moment, job=job)
    assert list(view.lines("job", "Straggler")) == [f"rank {rank}: {phase}"]
    row = view.table(panel("fleet", "Each job"), "job_name")[job]
    assert (row["Straggler"], row["Its phase"], row["Ranks up"]) == (rank, phase, 2)


def test_the_hooks_figures_are_those_of_the_known_job(story):
    latency = story.view("steady", job=PLAIN).table(panel("hooks", "Ranks"), "rank")
    assert latency["0"]["p50"] == pytest.approx(PACE["link"] + DELAY, rel=0.5)
    assert latency["1"]["p50"] == pytest.approx(PACE["link"], rel=0.6)

    view = story.view("steady", job=ODD)
    in_a_step = view.lines("hooks", "Bytes in a step")
    assert in_a_step["gradient"] == in_a_step["sent"] == pytest.approx(GRADIENT_BYTES, rel=0.2)
    assert view.lines("hooks", "Ranks that arrive last")["rank 0"] > 0.8
    ranks = view.table(panel("hooks", "Ranks"), "rank")
    assert ranks["1"]["Bandwidth"] == pytest.approx(GRADIENT_BYTES / DELAY, rel=0.4)
    assert ranks["0"]["Bandwidth"] > 2 * ranks["1"]["Bandwidth"]
    assert 0 < story.view("switched", job=ODD).figure("hooks", "Bytes saved") < 0.75


def test_a_stall_and_a_restart_loop_show_on_their_job_alone(story):
    awaited = panel("job", "Ranks that were waited for")
    for moment, stalled in (("stalled", 1), ("end", 0)):
        view = story.view(moment, job=ODD)
        rows = view.table(awaited, "rank")
        assert {rank: row["Still stalled"] for rank, row in rows.items()} == {"0": stalled}
        assert view.figure("job", "Stalled") == view.figure("fleet", "Stalled jobs") == stalled
    assert view.figure("job", "Restarts") == view.figure("fleet", "Restarts") == 3
    assert view.figure("fleet", "Daemons down") == 1
    other = story.view("stalled", job=PLAIN, jobs=[PLAIN, "done"])
    assert other.figure("job", "Stalled") == other.figure("fleet", "Stalled jobs") == 0
    assert other.figure("fleet", "Jobs") == 1


def test_a_name_is_no_pattern_and_survives_a_link(story):
    assert story.view("steady", job=".*").lines("job", "Hook") == {}
    assert list(story.view("steady", job=ODD).lines("job", "Hook")) == ["rpc on 2 ranks"]
    view = story.view("end", job=ODD, datasource="x", **{"__value.raw": ODD})
    for url in (url for b in BOARDS.values() for p in panels(b) for url in links(p)):
        filled = urllib.parse.urlsplit(view.fill(url))
        assert urllib.parse.parse_qs(filled.query)["var-job"] == [ODD]


# A made-up job of 512 ranks


def crowd(seconds):
    """The page of 64 daemons in one. Each second, other ranks are the slowest but for rank 300."""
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


class Crowd(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write("".join(f"{line}\n" for line in crowd(time.monotonic())).encode())

    def log_message(self, *_):
        pass


def test_512_ranks_on_64_nodes_make_few_lines_and_one_job(tmp_path):
    require("prometheus")
    with contextlib.ExitStack() as stack:
        daemons = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Crowd))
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
        )
        server.freeze()
        view = Viewer(server, start, end, job="crowd")

        for shown in (p for board in BOARDS.values() for p in panels(board)):
            if most := {"stat": 1, "timeseries": 5}.get(shown["type"]):
                assert sum(len(view.ask(t)) for t in shown["targets"]) <= most, shown["title"]
        assert len(view.lines("hooks", "p95, highest ranks")) == 5
        assert "rank 300" in view.lines("job", "Slowest ranks")
        assert "rank 300" in view.lines("hooks", "Ranks that arrive last")
        assert list(view.lines("job", "Straggler")) == ["rank 300: rest"]
        assert len(view.table(panel("job", "Ranks"), "rank")) == 512
        assert view.figure("job", "Restarts") == 2
        assert view.figure("fleet", "Ranks up") == 512
        assert view.figure("fleet", "Jobs") == view.figure("fleet", "Stalled jobs") == 1
