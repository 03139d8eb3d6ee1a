"""The fleet dashboard: is any job in trouble?"""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from . import promql, variables
from .layout import FLEET_UID, HOOKS_UID, JOB_UID, Section, dashboard, line
from .panels import Panel, alarming, figure, graph, stepped
from .promql import FEW, WHOLE_RANGE, of_job
from .tables import Column, labels_of, linked, table
from .variables import JOBS, link_to_job

_DAEMONS = 'job=~"ddpd.*"'
_RUNNING = f"ddpd_job_info{{{JOBS}}} unless on (job_name, instance) ddpd_job_exit_code"
_STRAGGLERS = f"straggler:ddpd_excess:ratio2m{{{JOBS}}}"
_RESTARTS = f"ddpd_job_restarts_total{{{JOBS}}}"
_RELOADED = "ddpd_config_last_reload_successful"


def build() -> Dashboard:
    return dashboard(
        FLEET_UID,
        "ddpd: fleet",
        "Every job and daemon, and which of them is in trouble.",
        [variables.jobs()],
        JOBS,
        [_now(), _jobs(), _daemons()],
    )


def _now() -> Section:
    running = figure(
        "Jobs",
        "Jobs that have started and not ended.",
        units.Short,
        f"count(count by (job_name) ({_RUNNING}))",
    )
    ranks = figure(
        "Ranks up",
        "Running workers of those jobs, without parameter servers.",
        units.Short,
        f"sum({promql.workers_up(JOBS)})",
    )
    stalled = figure(
        "Stalled jobs",
        "Jobs whose ranks have waited in DDP's communication for longer than `stall.warn_after`.",
        units.Short,
        f"sum({of_job('ddpd_job_stalled', JOBS)})",
    )
    stragglers = figure(
        "Jobs with a straggler",
        "Jobs in which ddpd calls a rank a straggler now.",
        units.Short,
        f"count({_STRAGGLERS})",
    )
    restarts = figure(
        "Restarts",
        "Restarts within the time range, of the jobs that are there at its end.",
        units.Short,
        f"sum(max by (job_name) ({_RESTARTS} - min_over_time({_RESTARTS}[$__range])))",
    )
    down = figure(
        "Daemons down",
        "Daemons that Prometheus cannot scrape, regardless of the chosen jobs.",
        units.Short,
        f"sum(1 - max by (instance) (up{{{_DAEMONS}}}))",
    )
    alerts = table(
        "Alerts",
        "Firing and pending alerts. In Prometheus, each has an `action` that says what to do.",
        {
            "alertname": "Alert",
            "alertstate": "State",
            "job_name": "Job",
            "rank": "Rank",
            "instance": "Daemon",
        },
        [
            labels_of(
                "max by (alertname, alertstate, job_name, rank, instance) ("
                f'ALERTS{{alertname=~"Ddpd.+", {JOBS}}} or ALERTS{{alertname="DdpdDaemonDown"}})'
            )
        ],
        sort_by="State",
        descending=False,
    )
    troubles = [
        alarming(stalled),
        alarming(stragglers, "orange"),
        alarming(restarts, "orange"),
        alarming(down, otherwise="no targets"),
    ]
    return Section(
        "Is anything wrong?",
        [
            line(running, ranks, *troubles, height=4),
            line(linked(alerts, "Job", link_to_job("Open the job", JOB_UID)), height=5),
        ],
    )


def _jobs() -> Section:
    waiting = f"rank:ddpd_waiting:ratio2m{{{JOBS}}}"
    most_waiting = graph(
        "Jobs that wait most",
        f"The share of time that the average rank is blocked on communication, for the {FEW} jobs "
        "where it is highest. A straggler, or a hook that suits the link badly, raises it.",
        units.PercentUnit,
        {
            "{{job_name}}": promql.highest(
                promql.waiting(JOBS),
                "job_name",
                f"avg by (job_name) (avg_over_time({waiting}{WHOLE_RANGE}))",
            )
        },
    )
    in_use = graph(
        "Ranks in use",
        "Workers that run, and those of them that have finished a step within 2 minutes.",
        units.Short,
        {"up": f"sum({promql.workers_up(JOBS)})", "training": f"count({waiting})"},
    )
    return Section("Jobs", [line(_job_table(), height=10), line(most_waiting, stepped(in_use))])


def _job_table() -> Panel:
    jobs = table(
        "Each job",
        "At the end of the time range; times and shares are over 2 minutes. Excess is how much "
        "longer the straggler works than the median rank. Click a job to open it.",
        {"job_name": "Job", "hook": "Hook", "rank": "Straggler", "phase": "Its phase"},
        [
            Column("Excess", units.PercentUnit, f"max by (job_name, rank, phase) ({_STRAGGLERS})"),
            labels_of(f"max by (job_name, hook) (ddpd_job_info{{{JOBS}}})"),
            Column("Ranks up", units.Short, f"sum by (job_name) ({promql.workers_up(JOBS)})"),
            Column("Step", units.Seconds, promql.step_time(JOBS)),
            Column("Waiting", units.PercentUnit, promql.waiting(JOBS)),
            Column("Stalled", units.BoolYesNo, of_job("ddpd_job_stalled", JOBS)),
            Column("Restarts", units.Short, of_job("ddpd_job_restarts_total", JOBS)),
            Column("Exit code", units.NoUnit, of_job("ddpd_job_exit_code", JOBS)),
        ],
        sort_by="Waiting",
    )
    links = link_to_job("Open the job", JOB_UID), link_to_job("Open its hook", HOOKS_UID)
    return linked(jobs, "Job", *links)


def _daemons() -> Section:
    def by_daemon(series: str) -> str:
        return f"max by (instance, host) ({series})"

    daemons = table(
        "Daemons",
        "Each `ddpd run` has one on each of its nodes. Only a service has a queue.",
        {"host": "Host", "instance": "Address", "version": "Version"},
        [
            Column("Up", units.BoolYesNo, by_daemon(f"up{{{_DAEMONS}}}")),
            labels_of("max by (instance, host, version) (ddpd_build_info)"),
            Column("Configuration in force", units.BoolYesNo, by_daemon(_RELOADED)),
            Column("Queued jobs", units.Short, by_daemon('ddpd_jobs{state="queued"}')),
            Column("Scrape", units.Seconds, by_daemon(f"scrape_duration_seconds{{{_DAEMONS}}}")),
        ],
        sort_by="Up",
        descending=False,
    )
    return Section("Daemons", [line(daemons)])
