"""Whether today's code can still serve the runs that older code started."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

from sagafold import models
from sagafold.audit.history_file import read_history
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.compile import Defined
from sagafold.domain.definition.handlers import bind
from sagafold.domain.definition.plan import Plan
from sagafold.domain.definition.unnamed import need_of
from sagafold.domain.errors import CodeMismatch, DefinitionError, InvalidArgument
from sagafold.testing.internals import (
    Outline,
    outline_of_plan,
    states_still_needed,
    undos_still_needed,
)
from sagafold.testing.replays import mismatch_in
from sagafold.worker.registry import Registry

Exported = str | PathLike[str] | Mapping[str, Any]


def check_histories(histories: Iterable[Exported], workflows: Iterable[Defined]) -> None:
    """Raise `AssertionError` unless every run in these exports (files, or what
    `export_workflow` returned) finds all its handlers, and has states that fit its model. The
    body of a function is replayed, and must make the calls that were recorded."""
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
        raise AssertionError("\n  ".join(["today's code could not finish stored runs:", *lines]))


def _problems(saga: WorkflowAggregate, registry: Registry) -> Iterator[str]:
    run = saga.run
    # A replay comes first, since it may meet steps that the body's code does not show.
    function = registry.function(run.plan) if run.history.marks else None
    if function and run.outcome != "cancelled" and (mismatch := mismatch_in(run, function)):
        yield f"in {run.plan.name!r}, {mismatch}"
    outlines = outline_of_plan(run.plan).with_children()
    needs = [(outline.plan, *need) for outline in outlines for need in _needs(outline)]
    needs += [(run.plan, name, ()) for name, _ in undos_still_needed(saga)]
    for plan, name, parameters in needs:
        yield from _with_handler(plan, name, parameters, registry)
    try:
        if model := registry.model(run.plan):
            for state in states_still_needed(saga):
                models.read(model, state)
        for name, effect in undos_still_needed(saga) if function else ():
            if (undo := registry.lookup(run.plan, name)) and undo.codec:
                undo.codec.read(saga.snapshot_of(effect))
    except CodeMismatch as error:
        yield f"in {run.plan.name!r}, {error}"


def _with_handler(
    plan: Plan, name: str, parameters: tuple[str, ...], registry: Registry
) -> Iterator[str]:
    source = registry.source_of(plan.name, plan.version, need_of(plan, name))
    if source is None and registry.find(plan.name, plan.version, name):
        yield f"{name!r} of {plan.name!r} has no name of its own, and its code has changed or moved"
    elif source is None and name == plan.body:
        yield f"there is no function {plan.name!r} with version={plan.version!r} any more"
    elif source is None:
        yield f"{plan.name!r} has no handler {name!r} any more"
    elif parameters:
        try:
            bind(registry.binding(plan, name).target, parameters, f"{name!r} of {plan.name!r}")
        except DefinitionError as error:
            yield str(error)


def _needs(outline: Outline) -> Iterator[tuple[str, tuple[str, ...]]]:
    plan = outline.plan
    yield from ((handler.name, handler.parameters) for handler in outline.handlers)
    yield from ((name, ()) for name in plan.needs(*filter(None, [plan.body])))
    yield from ((name, ()) for step in outline.steps for name in step.helpers)
