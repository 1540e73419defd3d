"""The store as a whole: what needs a person, and what keeps runs moving."""

from typing import Any, NamedTuple, cast
from urllib.parse import urlencode

from sagafold.api.command_options import KINDS
from sagafold.domain.attention import Attention, Reason
from sagafold.engine import Engine
from sagafold.inspector.filters import TROUBLES
from sagafold.inspector.offers import REMEDIES
from sagafold.projections.summary import WorkflowPage

_RUNS_OF_A_REASON = 5
_MOST_UNCLAIMED = 25


class Group(NamedTuple):
    reason: str
    total: int
    advice: str
    runs: WorkflowPage
    repairs: dict[str, str]
    """The bulk commands for these runs, each with its query string."""


def attention_page(engine: Engine) -> dict[str, Any]:
    counts = engine.attention_counts()
    return {
        "groups": [_group(engine, each, counts[each]) for each in REMEDIES if each in counts],
        "unclaimed": engine.list_unclaimed(limit=_MOST_UNCLAIMED),
    }


def _group(engine: Engine, reason: str, total: int) -> Group:
    runs = engine.list_workflows(attention_reason=reason, limit=_RUNS_OF_A_REASON)
    verbs = (verb for verb in REMEDIES[reason].verbs if KINDS[verb].is_repair)
    repairs = {verb: urlencode({"reason": reason}) for verb in verbs}
    # In bulk, a filter has to say which kind of effect is resolved.
    if repairs.pop("resolve", None) and reason in TROUBLES:
        repairs["resolve"] = urlencode({"reason": reason, "only": reason})
    return Group(reason, total, Attention(cast(Reason, reason), "").advice, runs, repairs)


def system_page(engine: Engine) -> dict[str, Any]:
    return {
        "workers": engine.workers(),
        "holds": engine.holds(),
        "limits": engine.limit_usage(),
        "schedules": engine.schedules(),
    }
