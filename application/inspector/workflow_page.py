"""One run: where it stands, a window on its history, its ledger and its relatives."""

from collections.abc import Collection
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from sagafold.api.reading import RunHistory
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.due import due
from sagafold.domain.definition.plan import Parallel
from sagafold.domain.effects import effect as model
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.run import Run
from sagafold.domain.tags import labels_of
from sagafold.engine import Engine
from sagafold.inspector.calls import arguments_of, call_of, result_of, returned
from sagafold.inspector.chart import draw
from sagafold.inspector.formats import preview
from sagafold.inspector.narration import step_of
from sagafold.inspector.offers import can_go_back, offers_of
from sagafold.inspector.query import Query
from sagafold.inspector.state_view import compare
from sagafold.inspector.targets import target_at
from sagafold.projections.effects import Effect, FindRun, ledger_entry, listed_effects
from sagafold.projections.rows import lane_of
from sagafold.projections.summary import WorkflowSummary
from sagafold.projections.timeline import Timeline, TimelineEntry
from sagafold.worker.live_workers import WorkerInfo

WINDOW = 100
"""How many events a page holds, however many the run has."""
LEDGER_PAGE = 25
_MOST_RELATIVES = 30
_MOST_RUNNING = 5
_LONGEST_DATA = 1500


class LedgerRow(NamedTuple):
    effect: Effect
    ending: TimelineEntry
    arguments: str
    result: str
    is_item: bool
    is_carried: bool
    """It comes from an earlier round."""


class Relative(NamedTuple):
    relation: str
    workflow_id: UUID
    step: str | None
    summary: WorkflowSummary | None
    """None if it is not in this store."""


def standing(engine: Engine, history: RunHistory) -> dict[str, Any]:
    """What a snapshot is enough for."""
    run = history.saga.run
    holds = [hold for hold in engine.holds() if hold.name == run.plan.name]
    unresolved = {number for number, reason in run.ledger.open.items() if reason == "unresolved"}
    status = history.status()
    return {
        "run": run,
        "status": status,
        "tags": labels_of(status.tags),
        "has_history": not run.is_tombstone,
        "signals_awaited": [s for v in run.visits.values() for s in getattr(v.step, "signals", ())],
        "offers": list(offers_of(run, status)),
        "holds": holds,
        "last_unresolved": _last_place(run, unresolved),
        "last_left_standing": _last_place(run, run.ledger.left_standing),
    }


def _last_place(run: Run, numbers: Collection[int]) -> int | None:
    """Where a page of the ledger must end to show the last of these effects."""
    listed = enumerate(listed_effects(run), 1) if numbers else ()
    return max((place for place, effect in listed if effect.id in numbers), default=None)


def workflow_page(
    engine: Engine, history: RunHistory, query: Query, room: int | None
) -> dict[str, Any]:
    timeline, saga = history.timeline(), history.saga
    run, entry = saga.run, entry_at(timeline, query.number("at"))
    window = _window(timeline, entry.position)
    running = [timeline.checkpoints.get(number) for number in islice(run.executions, _MOST_RUNNING)]
    queues = _due_queues(run, engine.clock.micros())
    workers = engine.workers() if queues or run.executions else []
    orphans = _orphans(timeline, run, workers)
    return {
        **standing(engine, history),
        "orphans": orphans,
        "unserved": [queue for queue in queues if not _is_served(queue, workers)],
        **_ledger(timeline, saga, query.number("ledger"), history.find_relative),
        "first": timeline.entries[0],
        "entry": entry,
        "window": window,
        "chart": draw(timeline, run, window, entry.position, orphans, room)
        if not run.is_tombstone
        else None,
        "state": compare(*entry.encoded_states()),
        "data": _data(timeline, entry),
        "rewind_target": target_at(run, entry) if can_go_back(run) else None,
        "checkpoints": [checkpoint for checkpoint in running if checkpoint],
        "relatives": _relatives(engine, timeline, run),
        "more_relatives": max(len(timeline.links) - _MOST_RELATIVES, 0),
    }


def _due_queues(run: Run, now: int) -> list[str]:
    works = (work for work in due(run) if work.at <= now and not work.watches)
    return sorted({lane_of(run, work).queue for work in works if work.kind != "line"})


def _is_served(queue: str, workers: list[WorkerInfo]) -> bool:
    return any(worker.queues is None or queue in worker.queues for worker in workers)


def _orphans(timeline: Timeline, run: Run, workers: list[WorkerInfo]) -> list[TimelineEntry]:
    """The starts of the attempts that seem to be running, although their worker is gone."""
    alive = {worker.id for worker in workers}
    starts = (timeline.at(each.running) for each in run.executions.values() if each.running)
    return [] if run.inert else [s for s in starts if getattr(s.record, "claim", "") not in alive]


def entry_at(timeline: Timeline, position: int | None) -> TimelineEntry:
    """A position that was pruned away, even while it was being watched, gives the tombstone."""
    if position is not None and not 1 <= position <= timeline.version:
        raise InvalidArgument(f"this run's events are 1 to {timeline.version:,}, not {position:,}")
    return timeline.at(max(position or timeline.version, timeline.entries[0].position))


def _window(timeline: Timeline, position: int) -> list[TimelineEntry]:
    """The latest events, or else a fixed stretch, so the chart holds still under the slider."""
    last = timeline.version
    if position <= last - WINDOW:
        last = -(-position // WINDOW) * WINDOW
    return timeline.between(last - WINDOW + 1, last)


def _data(timeline: Timeline, entry: TimelineEntry) -> dict[str, str]:
    """The users' data in an event, other than what it did to the state."""
    stored, step = entry.record.fields(), step_of(entry)
    is_item = entry.part is not None and not isinstance(step, Parallel)
    packed = {"payload": False, "checkpoint": False, "patch": True}
    packed |= {} if entry.plan.body else {"result": not is_item}
    data = {
        "arguments": arguments_of(call_of(timeline, entry), _LONGEST_DATA),
        "result": result_of(entry, _LONGEST_DATA),
    }
    for name, is_state in packed.items():
        if stored.get(name):
            data[name] = preview(stored[name], _LONGEST_DATA, is_state=is_state)
    return {name: text for name, text in data.items() if text}


def _ledger(
    timeline: Timeline, saga: WorkflowAggregate, asked: int | None, find: FindRun
) -> dict[str, Any]:
    entries = listed_effects(saga.run)
    end = len(entries) if asked is None else min(max(asked, LEDGER_PAGE), len(entries))
    start = max(end - LEDGER_PAGE, 0)
    shown = entries[start:end]
    return {
        "ledger": [_ledger_row(timeline, saga, entry, find) for entry in shown],
        "ledger_earlier": start or None,
        "ledger_later": end + LEDGER_PAGE if end < len(entries) else None,
    }


def _ledger_row(
    timeline: Timeline, saga: WorkflowAggregate, effect: model.Effect, find: FindRun
) -> LedgerRow:
    first = entry_at(timeline, effect.id)
    start = timeline.latest_attempts.get(effect.id, first)
    value = effect.result and saga.run.history.value_of(effect, effect.result)
    is_item = effect.site.role == "item"
    if saga.run.plan.body:
        arguments = arguments_of(call_of(timeline, first), 120)
        result = returned(saga.returned_by(effect), 120) if value else ""
    else:
        arguments, result = "", preview(value, 120, is_state=not is_item) if value else ""
    ending = timeline.at(start.ended or start.position)
    entry = ledger_entry(saga, effect, find)
    return LedgerRow(entry, ending, arguments, result, is_item, effect.final)


def _relation(link: TimelineEntry) -> str:
    step = step_of(link)
    return {"detach": "detached", "workflows": "awaited"}.get(step.kind if step else "", "child")


def _relatives(engine: Engine, timeline: Timeline, run: Run) -> list[Relative]:
    origins = {
        "parent": run.origin.parent,
        "started by": run.origin.started_by,
        "forked from": run.origin.forked_from,
    }
    named: list[tuple[str, str, str | None]] = [
        (relation, other, None) for relation, other in origins.items() if other
    ]
    latest = list(islice(reversed(timeline.links.items()), _MOST_RELATIVES))
    named += [(_relation(link), other, link.step) for other, link in reversed(latest)]
    summaries = engine.workflow_summaries(other for _, other, _ in named)
    found = {summary.workflow_id: summary for summary in summaries}
    return [Relative(how, UUID(other), step, found.get(UUID(other))) for how, other, step in named]
