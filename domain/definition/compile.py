"""From what the builder collected to a plan, with every default resolved and every name checked."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from pydantic import BaseModel

from sagafold.domain.definition.bindings import Bindings
from sagafold.domain.definition.handlers import Binding
from sagafold.domain.definition.limit import Limit
from sagafold.domain.definition.plan import ERROR, MODEL, AnyStep, Call, ForEach, Plan, SignalWait
from sagafold.domain.definition.policies import DEFAULT_ATTEMPTS, UNSET
from sagafold.domain.definition.unnamed import fingerprints
from sagafold.domain.errors import DefinitionError

_KEY_FIELDS = ("result_key", "items_key", "source_key", "until_key")


@dataclass(frozen=True, eq=False, repr=False)
class Definition:
    """A finished workflow: the plan that is stored, and the code that is not."""

    plan: Plan
    bindings: Bindings
    children: list["Definition"]
    function: Any = None
    """The decorated function, if it is one."""

    @property
    def limits(self) -> list[Limit]:
        """A function gains steps as its body reaches them."""
        return self._find_limits() if self.function else self._fixed_limits

    @cached_property
    def _fixed_limits(self) -> list[Limit]:
        return self._find_limits()

    def _find_limits(self) -> list[Limit]:
        return [binding.limit for binding in self.bindings.values() if binding.limit]


class Defined(ABC):
    """A workflow, whether it was built or is a function."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def version(self) -> str | None: ...

    @property
    @abstractmethod
    def definition(self) -> Definition: ...


@dataclass(frozen=True, repr=False, eq=False)
class Draft:
    """A step, linked to the one before it, so that adding a step copies nothing."""

    previous: "Draft | None"
    count: int
    step: AnyStep
    bindings: Bindings
    child: Definition | None = None
    named: bool = False
    """The user gave it `name=`."""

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


def compile_definition(settings: Settings, last: Draft | None) -> Definition:
    bindings, drafts = Bindings(settings.bindings), list(last or ())
    if settings.model:
        bindings.put(MODEL, Binding(settings.model))
    for draft in drafts:
        for name, binding in draft.bindings.items():
            bindings.put(name, binding)
    steps = tuple(resolved(draft.step, settings.attempts) for draft in drafts)
    hooks = {
        name: resolved(getattr(settings.plan, name), settings.attempts)
        for name in ("on_cancel", "on_deadline")
    }
    unnamed = {
        name: fingerprint
        for draft in drafts
        for name, fingerprint in fingerprints(draft.step.name, draft.bindings, named=draft.named)
    }
    plan = replace(settings.plan, steps=steps, fingerprints=tuple(unnamed.items()), **hooks)
    _check(plan)
    if settings.model and settings.model.model_config.get("extra") == "forbid":
        _check_keys(plan, settings.model)
    return Definition(plan, bindings, [draft.child for draft in drafts if draft.child])


def resolved(part: Any, attempts: int) -> Any:
    """`part` of a step, with the workflow's attempts in each call that set none."""
    if isinstance(part, tuple):
        return tuple(resolved(each, attempts) for each in part)
    if not isinstance(part, Struct) or isinstance(part, Plan):
        return part
    if isinstance(part, Call):
        lookup = resolved(part.lookup, max(attempts, DEFAULT_ATTEMPTS))
        own = attempts if part.attempts == UNSET else part.attempts
        return replace(part, attempts=own, lookup=lookup)
    held = {name: value for name in part.__struct_fields__ if (value := getattr(part, name))}
    return replace(part, **{name: resolved(value, attempts) for name, value in held.items()})


def _check(plan: Plan) -> None:
    if plan.on_deadline and plan.deadline is None:
        raise DefinitionError(f"{plan.name!r} has on_deadline; add must_complete_within(...)")
    most_items = plan.budget.max_items if plan.budget else None
    for index, step in enumerate(plan.steps):
        for option, target in step.detours.items():
            try:
                plan.jump_to(target)
            except DefinitionError as error:
                raise DefinitionError(f"{option} of the step {step.name!r}: {error}") from None
        if isinstance(step, ForEach) and step.quorum:
            _check_quorum(step, step.quorum, most_items)
        loop = step.loop
        is_the_step = loop and (loop.start, loop.name) == (index, step.name)
        if loop and not is_the_step and plan.steps[plan.indexes[loop.name][0]].name == loop.name:
            raise DefinitionError(
                f"{loop.name!r} names both a loop and a step; give one of them its own name="
            )


def _check_quorum(step: ForEach, quorum: int, most_items: int | None) -> None:
    if most_items and quorum > most_items:
        raise DefinitionError(
            f"the step {step.name!r} needs a quorum of {quorum}, and the budget allows "
            f"max_items={most_items}; lower the one or raise the other"
        )
    if step.child and step.child.has_pivot:
        raise DefinitionError(
            f"the step {step.name!r} undoes the children that lose, but {step.child.name!r} "
            "has a point of no return; move that step after the group"
        )


def _check_keys(plan: Plan, model: type[BaseModel]) -> None:
    """A key that the model forbids would fail each run, once the step had had its effects."""
    for step in plan.steps:
        keys = [getattr(step, field, None) for field in _KEY_FIELDS]
        if isinstance(step, SignalWait) and step.approval:
            keys[0] = step.result_key or step.name
        if "on_error" in step.detours:
            keys.append(ERROR)
        for key in keys:
            if key is not None and key not in model.model_fields:
                raise DefinitionError(
                    f"the step {step.name!r} uses the key {key!r}; add that field to "
                    f"{model.__name__}, which forbids others"
                )
