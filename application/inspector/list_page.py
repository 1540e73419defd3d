"""The lists of runs and of open effects. They read pages, at a cost that does not grow."""

from typing import Any

from sagafold.api.command_options import KINDS
from sagafold.engine import Engine
from sagafold.inspector.filters import filter_choices, filters_of
from sagafold.inspector.query import Query
from sagafold.projections.summary import WorkflowSummary

PAGE = 50
_ATTENTION_SHOWN = 10


def list_page(engine: Engine, query: Query) -> dict[str, Any]:
    filters, cursor = filters_of(engine, query), query.text("cursor")
    # The main list keeps the runs that need attention: skipping thousands would mean reading them.
    runs = engine.list_workflows(limit=PAGE, cursor=cursor, **filters)
    urgent: Any = filters | {"needs_attention": True}
    # No index has the runs that need attention by anything but their name.
    is_narrowed = cursor or filters.keys() - {"name"}
    return {
        **filter_choices(engine),
        "attention": [] if is_narrowed else engine.list_workflows(limit=_ATTENTION_SHOWN, **urgent),
        "runs": runs,
        "repairs": [verb for verb, kind in KINDS.items() if kind.is_repair and filters and runs],
        "holds": engine.holds(),
        "is_unserved": any(map(_seems_to_move, runs)) and not engine.workers(),
    }


def _seems_to_move(run: WorkflowSummary) -> bool:
    return not run.inert and "running" in (run.status, run.compensation)


def effects_page(engine: Engine, query: Query) -> dict[str, Any]:
    filters, cursor = filters_of(engine, query), query.text("cursor")
    effects = engine.list_effects(limit=PAGE, cursor=cursor, **filters)
    return {**filter_choices(engine), "effects": effects}
