"""Whether today's code can still serve the runs that older code started."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

from sagafold.audit.history_file import read_history
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.builder import Workflow
from sagafold.domain.definition.handlers import bind
from sagafold.domain.definition.plan import Plan
from sagafold.domain.definition.unnamed import place_now
from sagafold.domain.errors import DefinitionError, InvalidArgument, StateError
from sagafold.testing.replacing import calls_in, plans_in
from sagafold.worker import models
from sagafold.worker.registry import Registry

Exported = str | PathLike[str] | Mapping[str, Any]


def check_histories(histories: Iterable[Exported], workflows: Iterable[Workflow[Any]]) -> None:
    """Raise `AssertionError` unless every run in these exports (files, or what
    `export_workflow` returned) finds all its handlers, and has states that fit its model."""
    __tracebackhide__ = True
    registry = Registry()
    for workflow in workflows:
        registry.register(workflow, replace=False)
    alone = isinstance(histories, str | PathLike | Mapping)
    exports: list[Any] = [histories] if alone else list(histories)
    if not exports:
        raise InvalidArgument("there are no histories to check")
    problems: dict[str, str] = {}
    for export in exports:
        for saga in read_history(export).sagas.values():
            for problem in _problems(saga, registry):
                problems.setdefault(problem, saga.run.id)
    if problems:
        lines = [f"{problem} (as in run {run_id})" for problem, run_id in problems.items()]
        raise AssertionError("\n  ".join(["today's code would strand stored runs:", *lines]))


def _problems(saga: WorkflowAggregate, registry: Registry) -> Iterator[str]:
    run = saga.run
    needs = [(plan, *need) for plan in plans_in(run.plan) for need in _needs(plan)]
    # After an upgrade, the ledger may hold undos of the definition before.
    for entry in run.ledger.entries:
        if entry.undo and entry.is_open:
            needs.append((run.plan, entry.undo.handler, ()))
    for plan, name, parameters in needs:
        yield from _with_handler(plan, name, parameters, registry)
    if (model := registry.model(run.plan)) and run.history.marks:
        undoable = [entry for entry in run.ledger.entries if entry.undo and entry.is_undoable]
        # The items of one group share a snapshot.
        distinct = {(e.mark, b"" if e.role == "item" else e.result): e for e in undoable}
        try:
            for state in (run.history.state, *map(saga.snapshot_of, distinct.values())):
                models.read(model, state)
        except StateError as error:
            yield f"in {run.plan.name!r}, {error}"


def _with_handler(
    plan: Plan, name: str, parameters: tuple[str, ...], registry: Registry
) -> Iterator[str]:
    source = registry.source_of(plan.name, plan.version, name)
    if source is None:
        yield f"{plan.name!r} has no handler {name!r} any more"
    elif (place := place_now(plan, source.plan, name)) is None:
        yield f"the steps of {plan.name!r} have moved, and {name!r} cannot be told from the others"
    elif source.plan.has_model and not plan.has_model:
        yield f"{plan.name!r} now has a model, but its handlers would get this run's plain state"
    elif parameters:
        try:
            bind(source.bindings[place].target, parameters, f"{name!r} of {plan.name!r}")
        except DefinitionError as error:
            yield str(error)


def _needs(plan: Plan) -> Iterator[tuple[str, tuple[str, ...]]]:
    yield from ((call.handler, parameters) for _, call, parameters in calls_in(plan))
    names: list[str | None] = [*plan.model_needs]
    for step in plan.steps:
        names += [guard.condition for guard in step.guards]
        names += [step.loop.condition if step.loop else None]
        names += [step.reducer, step.match, step.payload_model]
    yield from ((name, ()) for name in names if name)
