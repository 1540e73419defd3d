"""From what the builder collected to a plan, with every default resolved and every name checked."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace
from pydantic import BaseModel

from sagafold.domain.definition.handlers import Binding
from sagafold.domain.definition.plan import MODEL, Branch, Call, Guard, Loop, Plan, StepPlan
from sagafold.domain.definition.policies import DEFAULT_ATTEMPTS, UNSET, Bindings
from sagafold.domain.errors import DefinitionError


@dataclass(frozen=True)
class Definition:
    """A finished workflow: the plan that is stored, and the code that is not."""

    plan: Plan
    bindings: Bindings
    children: tuple["Definition", ...]


@dataclass(frozen=True, repr=False, eq=False)
class Draft:
    """A step, linked to the one before it, so that adding a step copies nothing."""

    previous: "Draft | None"
    count: int
    step: StepPlan
    bindings: Bindings
    child: Definition | None = None

    def __iter__(self) -> Iterator["Draft"]:
        chain: list[Draft] = [self]
        while chain[-1].previous:
            chain.append(chain[-1].previous)
        return reversed(chain)


@dataclass(frozen=True)
class Settings:
    plan: Plan
    """The workflow-wide part of the plan; it has no steps yet."""
    model: type[BaseModel] | None
    attempts: int = DEFAULT_ATTEMPTS
    bindings: Bindings = field(default_factory=Bindings)

    def is_plain(self) -> bool:
        """Whether no workflow-wide policy has been set."""
        bare = Plan(self.plan.name, (), self.plan.version, self.plan.has_model)
        return self.plan == bare and self.attempts == DEFAULT_ATTEMPTS


def append_loop(
    last: Draft | None, body: list[Draft], shift: int, loop: Loop, code: Bindings
) -> Draft | None:
    """Append a loop's steps, whose own indexes are `shift` short of their new ones."""
    end = loop.start + len(body) - 1
    if body[-1].step.loop:
        raise DefinitionError(
            f"the loop {loop.name!r} ends with another loop; add a step after the inner one"
        )
    for index, draft in enumerate(body, loop.start):
        step, bindings = draft.step, draft.bindings
        guards = tuple(
            guard if guard.loop_end is None else replace(guard, loop_end=guard.loop_end + shift)
            for guard in step.guards
        )
        if index == loop.start and loop.repeats_on:
            guards = (Guard(loop.condition, end), *guards)
        inner = step.loop and replace(step.loop, start=step.loop.start + shift)
        if index == end:
            inner, bindings = loop, Bindings(bindings | code)
        step = replace(step, guards=guards, loop=inner)
        last = Draft(last, index + 1, step, bindings, draft.child)
    return last


def compile_definition(settings: Settings, last: Draft | None) -> Definition:
    bindings, drafts = Bindings(settings.bindings), list(last or ())
    if settings.model:
        bindings.put(MODEL, Binding(settings.model))
    for draft in drafts:
        for name, binding in draft.bindings.items():
            bindings.put(name, binding)

    def resolve(call: Call | None) -> Any:
        return (
            replace(call, attempts=settings.attempts) if call and call.attempts == UNSET else call
        )

    steps = tuple(
        replace(
            step,
            call=resolve(step.call),
            undo=resolve(step.undo),
            item_undo=resolve(step.item_undo),
            branches=tuple(Branch(resolve(b.call), resolve(b.undo)) for b in step.branches),
        )
        for step in (draft.step for draft in drafts)
    )
    hooks = {name: resolve(getattr(settings.plan, name)) for name in ("on_cancel", "on_deadline")}
    plan = replace(settings.plan, steps=steps, **hooks)
    _check(plan)
    return Definition(plan, bindings, tuple(draft.child for draft in drafts if draft.child))


def _check(plan: Plan) -> None:
    if plan.on_deadline and plan.deadline is None:
        raise DefinitionError(f"{plan.name!r} has on_deadline; add must_complete_within(...)")
    for step in plan.steps:
        for target in (step.on_timeout, step.on_reject):
            if target is not None:
                plan.jump_to(target)
