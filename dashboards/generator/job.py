"""The job dashboard: where does the step time go, and which rank is at fault?"""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from . import promql, variables
from .layout import HOOKS_UID, JOB_UID, Section, dashboard, line
from .panels import Panel, alarming, colored, figure, graph, name, stacked, stepped
from .promql import FEW, QUANTILES, of_job
from .tables import Column, labels_of, linked, table
from .variables import JOB, RANKS, link_to_rank

# The legend of each value of the recorded `phase` label, from the bottom of the stack up.
_PHASES = {
    "forward": "forward",
    "backward": "backward",
    "rest": "rest",
    "transfer": "exposed communication",
    "late_rank": "waiting for a late rank",
}
_COLORS = dict(zip(_PHASES.values(), ("green", "blue", "purple", "yellow", "red"), strict=True))


def build() -> Dashboard:
    return dashboard(
        JOB_UID,
        "ddpd: job",
        "Where one job's step time goes, and which rank is slow or stuck.",
        [variables.job(), variables.rank()],
        JOB,
        [_summary(), _time(), _stragglers(), _stalls(), _details(), _spans()],
    )


def _seconds_in(phase: str) -> str:
    """Returns a query for the seconds per step that each chosen rank spends in `phase`."""
    share = f'rank_phase:ddpd_step:ratio2m{{{RANKS}, phase="{phase}"}}'
    return f"{share} * on (job_name, rank) rank:ddpd_step_duration_seconds:mean2m{{{RANKS}}}"


def _share_of(counter: str, by: str) -> str:
    """Returns a query for the share of the chosen ranks' time that a counter of seconds covers."""
    spent = f"sum by ({by}) (rate({counter}{{{RANKS}}}[2m]))"
    covered = f"sum(rank:ddpd_step_duration_seconds_sum:rate2m{{{RANKS}}})"
    return f"clamp_max({spent} / on () group_left {covered}, 1)"


def _straggler_in_words() -> str:
    """Returns a query that names the straggler, or "none": without a series the panel is blank."""
    found = f"straggler:ddpd_excess:ratio2m{{{JOB}}}"
    for label in ("phase", "cause"):  # a daemon of an earlier release gives no cause
        found = f'label_replace({found}, "why", "$1", "{label}", "(.+)")'
    found = f'label_join({found}, "verdict", ": ", "rank", "why")'
    return (
        f'label_replace({found}, "verdict", "rank $1", "verdict", "(.+)") or on (job_name) '
        f'label_replace(0 * {promql.step_time(JOB)}, "verdict", "none", "", "")'
    )


def _summary() -> Section:
    hook = name(
        "Hook",
        "The job's hook, and its number of ranks.",
        "{{hook}} on {{world_size}} ranks",
        f"max by (hook, world_size) (ddpd_job_info{{{JOB}}})",
    )
    step = figure(
        "Step",
        "The mean step over 2 minutes, with data loading and the optimizer.",
        units.Seconds,
        promql.step_time(JOB),
    )
    waiting = figure(
        "Waiting",
        "The share of its time that the average rank is blocked on communication.",
        units.PercentUnit,
        promql.waiting(JOB),
    )
    straggler = name(
        "Straggler",
        "The slowest of the ranks that ddpd calls stragglers now, and where it loses most time.",
        "{{verdict}}",
        _straggler_in_words(),
    )
    stalled = figure(
        "Stalled",
        "Whether ranks have waited in a step's communication for longer than `stall.warn_after`.",
        units.BoolYesNo,
        of_job("ddpd_job_stalled", JOB),
    )
    restarts = figure(
        "Restarts",
        "Restarts since the job started. `ddpd report` names the rank that failed first.",
        units.Short,
        of_job("ddpd_job_restarts_total", JOB),
    )
    findings = figure(
        "Findings",
        "Non-finite gradients and differing replicas that the guard has found. `ddpd status` has "
        "the details.",
        units.Short,
        f"sum(max by (kind) (ddpd_guard_findings_total{{{JOB}}}))",
    )
    troubles = [
        alarming(straggler, "orange", otherwise="not training"),
        alarming(stalled, otherwise="not running"),
        alarming(findings, otherwise="not running"),
        alarming(restarts, "orange", otherwise="not running"),
    ]
    return Section(
        "The whole job, now", [line(hook, step, waiting, height=3), line(*troubles, height=3)]
    )


def _time() -> Section:
    breakdown = graph(
        "Step breakdown",
        "The mean over the chosen ranks, and over 2 minutes. Rest is data loading and the "
        "optimizer. Exposed communication is the shortest wait of any rank, and is the most that "
        "another hook can save. The remaining wait is for a late rank.",
        units.Seconds,
        {legend: f"avg({_seconds_in(phase)})" for phase, legend in _PHASES.items()},
    )
    steps = f"ddpd_step_duration_seconds_bucket{{{RANKS}}}"
    quantiles = graph(
        "Step time",
        "Quantiles over all steps of the chosen ranks. Evaluations and checkpoints show in p99.",
        units.Seconds,
        {
            label: promql.quantile(level, promql.rate(steps, "le"))
            for label, level in QUANTILES.items()
        },
    )
    pace = graph(
        "Steps per second",
        "The step rate of the model that steps most often.",
        units.OpsPerSecond,
        {"steps": f"max(rate(ddpd_step_duration_seconds_count{{{RANKS}}}[$__rate_interval]))"},
    )
    sources = graph(
        "Waiting, by source",
        "The share of time blocked in `gradients`, in `buffers` (DDP's broadcast, as for "
        "BatchNorm), in `model` (the collectives of a step without DDP) and in `script` (all "
        "others). The wait for a late rank falls on "
        "whichever comes first.",
        units.PercentUnit,
        {"{{source}}": _share_of("ddpd_comm_wait_seconds_total", "source")},
    )
    return Section(
        "Where does the step time go?",
        [
            line(colored(stacked(breakdown), _COLORS), height=9),
            line(quantiles, pace, stacked(sources)),
        ],
    )


def _stragglers() -> Section:
    spread = graph(
        "Time not waiting",
        "The share of its time that a rank works. A straggler's is the highest, since all others "
        "wait for it. Lines close together mean balanced ranks.",
        units.PercentUnit,
        promql.spread(f"rank:ddpd_not_waiting:ratio2m{{{RANKS}}}"),
    )
    slowest = graph(
        "Slowest ranks",
        f"How much longer than the median rank each works, for the {FEW} chosen ranks that are "
        "slowest over the time range.",
        units.PercentUnit,
        {"rank {{rank}}": promql.highest_ranks(f"rank:ddpd_excess:ratio2m{{{RANKS}}}")},
    )
    lost = (
        f"slowest_rank_phase:ddpd_lost:ratio2m{{{JOB}}} * on (job_name, rank) group_left "
        f"rank:ddpd_step_duration_seconds:mean2m{{{JOB}}}"
    )
    phases = graph(
        "Where the slowest rank loses time",
        "What the job's slowest rank of the moment spends in each step beyond the median rank.",
        units.Seconds,
        {"{{phase}}": f"max by (phase) ({lost})"},
    )
    return Section(
        "Which rank is slow?",
        [line(spread, slowest, colored(phases, _COLORS)), line(_rank_table(), height=10)],
    )


def _rank_table() -> Panel:
    up = f"ddpd_worker_up{{{RANKS}}}"
    ranks = table(
        "Ranks",
        "Each chosen rank's step, slowest first. Excess is how much longer it works than the "
        "median rank. Click a rank to see it alone.",
        {"rank": "Rank", "host": "Host"},
        [
            labels_of(f"topk by (rank) (1, max by (rank, host) ({up}))"),
            Column(
                "Excess", units.PercentUnit, f"max by (rank) (rank:ddpd_excess:ratio2m{{{RANKS}}})"
            ),
            *(
                Column(legend.capitalize(), units.Seconds, f"max by (rank) ({_seconds_in(phase)})")
                for phase, legend in _PHASES.items()
            ),
            Column("Up", units.BoolYesNo, f"max by (rank) ({up})"),
        ],
        sort_by="Excess",
    )
    links = link_to_rank("This rank alone", JOB_UID), link_to_rank("Its hook latency", HOOKS_UID)
    return linked(ranks, "Rank", *links)


def _stalls() -> Section:
    stalled = f"ddpd_worker_stalled{{{JOB}}}"
    ever = f"(max by (rank, host) (max_over_time({stalled}[$__range])) == 1)"
    still = f"(max by (rank, host) ({stalled}) and {ever}) or 0 * {ever}"
    awaited = table(
        "Ranks that were waited for",
        "Ranks that held up the job in a stall, within the time range. Their stacks are in the "
        "run's folder, as `logs/attempt-A/rank-R.stack`.",
        {"rank": "Rank", "host": "Host"},
        [Column("Still stalled", units.BoolYesNo, still)],
        sort_by="Still stalled",
    )
    progress = f"ddpd_last_progress_timestamp_seconds{{{RANKS}}}"
    idle = graph(
        "Time since the last step",
        "It grows in a stall, but also in an evaluation or a checkpoint. A host whose clock "
        "differs from Prometheus's shifts it.",
        units.Seconds,
        promql.spread(f"clamp_min(timestamp({progress}) - {progress}, 0)"),
    )
    events = graph(
        "Restarts, and processes down",
        "Restarts since the job started, workers and parameter servers that are not running, and "
        "ranks that the others wait for in a stall.",
        units.Short,
        {
            "restarts": of_job("ddpd_job_restarts_total", JOB),
            "down": f"sum(1 - max by (rank) (ddpd_worker_up{{{JOB}}}))",
            "waited for": f"sum(max by (rank) ({stalled}))",
        },
    )
    return Section("Is a rank stuck, or failing?", [line(awaited, idle, stepped(events))])


def _details() -> Section:
    parts = graph(
        "The rest of a step",
        "The share of time spent waiting for a DataLoader, in the optimizer, in Python's garbage "
        "collection, and saving checkpoints.",
        units.PercentUnit,
        {"{{part}}": _share_of("ddpd_step_part_seconds_total", "part")},
    )
    collectives = graph(
        "Waiting, by collective",
        "The share of time for which each kind of collective holds up training. DDP's gradients "
        "are not included.",
        units.PercentUnit,
        {"{{op}} in {{group}}": _share_of("ddpd_collective_wait_seconds_total", "op, group")},
    )
    memory = graph(
        "Resident memory",
        "The memory of each rank's training process, without that of its DataLoader's processes.",
        units.BytesIEC,
        promql.spread(f"ddpd_worker_resident_memory_bytes{{{RANKS}}}"),
    )
    panels = line(stacked(parts), stacked(collectives), memory)
    return Section("The rest of a step, collectives and memory", [panels], folded=True)


def _spans() -> Section:
    spans = graph(
        "Longest spans",
        f"The mean of the {FEW} longest kinds of span: the script's `record_start` to "
        "`record_end`, and ddpd's collectives.",
        units.Seconds,
        {
            "{{type}}: {{name}}": promql.highest_means(
                "ddpd_span_duration_seconds", RANKS, "type, name"
            )
        },
    )
    return Section("The script's own spans", [line(spans)], folded=True)
