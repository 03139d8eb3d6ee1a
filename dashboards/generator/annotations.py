"""Events that are marked on every graph.

Labels go into tags, which Grafana shows as plain text, and never into the text, which is HTML.
"""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery

from .promql import of_job
from .variables import DATASOURCE


def events(matchers: str) -> list[AnnotationQuery]:
    hook = f"max by (job_name, hook) (ddpd_job_info{{{matchers}}})"
    switched = _went_up("ddpd_job_hook_switches_total", matchers)
    return [
        _event("Restart", "red", _went_up("ddpd_job_restarts_total", matchers)),
        _event("Resize", "purple", _went_up("ddpd_job_resizes_total", matchers)),
        _event("Hook switch", "blue", f"{hook} and on (job_name) ({switched})"),
        _event("Stall", "orange", _was_set("ddpd_job_stalled", matchers)),
    ]


def _went_up(counter: str, matchers: str) -> str:
    """Returns a query that is true at one point per increment. increase() would mark several."""
    before = f"max by (job_name) ({counter}{{{matchers}}} offset $__interval)"
    return f"{of_job(counter, matchers)} > {before}"


def _was_set(flag: str, matchers: str) -> str:
    """Returns a query that is true if the flag was set at any time since the previous point.

    Points are minutes apart in a week's graph. Where they are closer together than scrapes, the
    current value is used.
    """
    now = f"{flag}{{{matchers}}}"
    return f"max by (job_name) (max_over_time({now}[$__interval]) or {now}) == 1"


def _event(name: str, color: str, expression: str) -> AnnotationQuery:
    return (
        AnnotationQuery()
        .name(name)
        .datasource(DATASOURCE)
        .icon_color(color)
        .expr(expression)
        .step("5s")  # the minimum step; the default of 60 s would mark an event up to a minute late
        .title_format(name)
        .tag_keys("job_name,hook")
    )
