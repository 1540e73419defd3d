"""Copies of a workflow with other code behind a step. They run on any engine."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

from sagafold.domain.definition.builder import Workflow
from sagafold.domain.definition.compile import Definition
from sagafold.domain.definition.handlers import Binding, bind
from sagafold.domain.definition.plan import Call, Plan
from sagafold.domain.definition.policies import Bindings
from sagafold.domain.errors import InvalidArgument, PermanentError

W = TypeVar("W", bound=Workflow[Any])
_STATE, _ITEM, _ITEM_UNDO = ("state",), ("state", "item"), ("state", "item", "result")


def plans_in(plan: Plan) -> Iterator[Plan]:
    """The plan, and those of the workflows that it starts, at any depth."""
    yield plan
    for step in plan.steps:
        if step.child:
            yield from plans_in(step.child)


def calls_in(plan: Plan) -> Iterator[tuple[str, Call, tuple[str, ...]]]:
    """Each handler of one plan: the label that tests know it by, its call, and its parameters."""
    found: list[tuple[str, Call | None, tuple[str, ...]]] = []
    for step in plan.steps:
        found.append((step.name, step.call, _ITEM if step.items_key else _STATE))
        found.append((f"undo {step.name}", step.item_undo, _ITEM_UNDO))
        found.append((f"undo {step.name}", step.undo, _STATE))
        for branch in step.branches:
            found.append((branch.call.handler, branch.call, _STATE))
            found.append((f"undo {branch.call.handler}", branch.undo, _STATE))
    found += [("on_cancel", plan.on_cancel, _STATE), ("on_deadline", plan.on_deadline, _STATE)]
    return ((label, call, parameters) for label, call, parameters in found if call)


def find_handlers(plans: list[Plan], name: str) -> dict[tuple[str, str], tuple[str, ...]]:
    """The parameters of each handler that `name` stands for, by workflow and stored name."""
    known = [(p.name, *call) for plan in plans for p in plans_in(plan) for call in calls_in(p)]
    found = {
        (workflow, call.handler): parameters
        for workflow, label, call, parameters in known
        if name in (label, f"{workflow}:{label}", call.handler)
    }
    if not found:
        labels = ", ".join(dict.fromkeys(label for _, label, _, _ in known)) or "none"
        raise InvalidArgument(f"no handler is named {name!r:.80}; there are: {labels}")
    return found


def replace_handler(workflow: W, step: str, handler: Any) -> W:
    """`workflow` with `handler` behind `step`, in its children too.

    `step` is a step's or a branch's name, `undo <name>`, or `on_cancel`. To mean only one
    workflow's, write `<workflow>:<name>`.
    """
    found = find_handlers([workflow.definition.plan], step)
    new = {key: bind(handler, parameters, repr(step)) for key, parameters in found.items()}

    def rebound(name: str, bindings: Bindings) -> Bindings:
        return Bindings({k: _keep_policy(b, new.get((name, k))) for k, b in bindings.items()})

    def redefined(old: Definition) -> Definition:
        children = tuple(map(redefined, old.children))
        return replace(old, bindings=rebound(old.plan.name, old.bindings), children=children)

    last = None
    for draft in workflow._last or ():
        code, child = rebound(workflow.name, draft.bindings), draft.child and redefined(draft.child)
        last = replace(draft, previous=last, bindings=code, child=child)
    settings = workflow._settings
    return workflow._with(
        replace(settings, bindings=rebound(workflow.name, settings.bindings)), last
    )


def _keep_policy(old: Binding, new: Binding | None) -> Binding:
    return old if new is None else replace(old, target=new.target, is_async=new.is_async)


def fail_handler(workflow: W, step: str, error: BaseException | None = None) -> W:
    """`workflow` with a `step` that only raises: `error`, or a `PermanentError`."""

    def fail(*arguments: object) -> None:
        raise error or PermanentError(f"{step} was made to fail")

    return replace_handler(workflow, step, fail)
