"""`Workflow`: the immutable builder of definitions."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, Literal, Self, TypedDict, TypeVar, Unpack, overload
from uuid import UUID

from msgspec.structs import replace
from pydantic import BaseModel

from sagafold.domain.definition import kinds
from sagafold.domain.definition.compile import (
    Definition,
    Draft,
    Settings,
    append_loop,
    compile_definition,
)
from sagafold.domain.definition.handlers import (
    Condition,
    ForItem,
    Handler,
    S,
    Seconds,
    Undo,
    UndoItem,
    check_count,
    check_name,
    name_of,
)
from sagafold.domain.definition.plan import Budget, Guard, Kind, Loop, Plan, StepPlan
from sagafold.domain.definition.policies import Bindings, RetryPolicy, Step
from sagafold.domain.errors import DefinitionError

M = TypeVar("M", bound=BaseModel)
_STATE = ("state",)


class Options(TypedDict, Generic[S], total=False):
    """What every step takes."""

    name: str | None
    when: Condition[S] | None
    pivot: bool


class Attempts(TypedDict, total=False):
    max_attempts: int | None
    backoff: Seconds | None
    retry: RetryPolicy | None


class HandlerOptions(Options[S], Attempts, total=False):
    timeout: Seconds | None


class WaitOptions(Options[S], total=False):
    result_key: str | None
    timeout: Seconds | None
    on_timeout: str | None


class SignalOptions(WaitOptions[S], total=False):
    match: Callable[[S, Any], object] | Mapping[str, Any] | None
    model: type[BaseModel] | None


def _take(options: Any, *names: str) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


_ATTEMPTS = ("max_attempts", "backoff", "retry")


class Workflow(Generic[S]):
    """A workflow definition. Each method returns a new one, and leaves this one as it was."""

    @overload
    def __init__(
        self: "Workflow[dict[str, Any]]",
        name: str,
        state: None = None,
        version: str | int | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "Workflow[M]", name: str, state: type[M], version: str | int | None = None
    ) -> None: ...

    def __init__(self, name: str, state: Any = None, version: str | int | None = None) -> None:
        model = None if state is None else kinds.pydantic_model(state)
        label = None if version is None else check_name(str(version), "a version")
        plan = Plan(check_name(name, "a workflow's name"), (), label, has_model=model is not None)
        self._settings = Settings(plan, model)
        self._last: Draft | None = None

    @property
    def name(self) -> str:
        return self._settings.plan.name

    @property
    def version(self) -> str | None:
        return self._settings.plan.version

    @cached_property
    def definition(self) -> Definition:
        return compile_definition(self._settings, self._last)

    def __repr__(self) -> str:
        return f"<Workflow {self.name!r}, {self._count} steps>"

    # Steps

    def then(self, handler: Handler[S], **options: Unpack[HandlerOptions[S]]) -> Self:
        """Run `handler(state)`, and merge the mapping it returns into the state."""
        code, name = Bindings(), self._name(options, name_of(handler) or f"step_{self._count}")
        call = code.call(name, handler, _STATE, "a step", **_take(options, "timeout", *_ATTEMPTS))
        return self._add(name, "task", code, options, call=call)

    def parallel(
        self, branches: Sequence[Handler[S] | Step[S]], **options: Unpack[Options[S]]
    ) -> Self:
        """Run the branches at once, and merge their results in the order given."""
        code, name = Bindings(), self._name(options, f"parallel_{self._count}")
        made = kinds.branches(code, name, branches)
        return self._add(name, "parallel", code, options, branches=made)

    def for_each(
        self,
        items_key: str,
        handler: "ForItem[S] | Workflow[Any]",
        result_key: str | None = None,
        *,
        compensate_item: UndoItem[S] | None = None,
        if_uncertain: bool = False,
        concurrency: int | None = None,
        mode: Literal["all", "first_success", "quorum"] = "all",
        quorum: int | None = None,
        reducer: Callable[[list[Any]], object] | None = None,
        item_key: str = "item",
        **options: Unpack[HandlerOptions[S]],
    ) -> Self:
        """Run `handler(state, item)`, or a child workflow, for each item of `state[items_key]`."""
        code, child = Bindings(), handler if isinstance(handler, Workflow) else None
        default = child.name if child else name_of(handler)
        name = self._name(options, default or f"for_each_{self._count}")
        fields: dict[str, Any] = {
            "items_key": kinds.required_key(items_key, "items_key"),
            "result_key": kinds.state_key(result_key, "result_key"),
            "concurrency": None if concurrency is None else check_count(concurrency, "concurrency"),
            "quorum": kinds.quorum(mode, quorum, "first_success"),
        }
        if child:
            fields["item_key"] = kinds.required_key(item_key, "item_key")
        else:
            tries = _take(options, "timeout", *_ATTEMPTS)
            fields["call"] = code.call(name, handler, ("state", "item"), "an item's step", **tries)
        if compensate_item is not None:
            fields["item_undo"] = code.call(
                f"{name}/undo_item",
                compensate_item,
                ("state", "item", "result"),
                "an item's undo",
                if_uncertain=if_uncertain,
            )
        if reducer is not None:
            kinds.required_key(result_key, "with a reducer, result_key")
            fields["reducer"] = code.pure(f"{name}/reducer", reducer, ("results",), "a reducer")
        return self._add(name, "for_each", code, options, child, **fields)

    def run_workflow(self, child: "Workflow[Any]", **options: Unpack[Options[S]]) -> Self:
        """Run `child` from this state, and merge its final state back."""
        name = self._name(options, _workflow(child).name)
        return self._add(name, "child", Bindings(), options, child)

    def start_workflow(
        self,
        other: "Workflow[Any]",
        result_key: str | None = None,
        *,
        items_key: str | None = None,
        item_key: str = "item",
        **options: Unpack[Options[S]],
    ) -> Self:
        """Start `other` detached, once or once per item, and put its id under `result_key`."""
        name = self._name(options, f"start_{_workflow(other).name}")
        keys = {
            "result_key": result_key,
            "items_key": items_key,
            "item_key": items_key and item_key,
        }
        fields = {what: kinds.state_key(key, what) for what, key in keys.items()}
        return self._add(name, "detach", Bindings(), options, other, **fields)

    def delay(
        self,
        seconds: Seconds = 0,
        minutes: float = 0,
        hours: float = 0,
        days: float = 0,
        *,
        until: str | None = None,
        **options: Unpack[Options[S]],
    ) -> Self:
        """Wait this long, or until the moment in `state[until]`."""
        length = kinds.duration(seconds, minutes, hours, days)
        if until is not None and length:
            raise DefinitionError("a delay takes a length or until=, not both")
        name, key = self._name(options, f"delay_{self._count}"), kinds.state_key(until, "until")
        return self._add(name, "delay", Bindings(), options, seconds=length, source_key=key)

    def wait_for_signal(
        self, signal: str | None = None, /, **options: Unpack[SignalOptions[S]]
    ) -> Self:
        """Wait for a signal. Its payload goes under `result_key`, or merges without one."""
        return self._signals([options.get("name") if signal is None else signal], options)

    def wait_for_signals(
        self,
        signals: Sequence[str],
        *,
        mode: Literal["all", "any", "quorum"] = "all",
        quorum: int | None = None,
        **options: Unpack[SignalOptions[S]],
    ) -> Self:
        """Wait for several signals. `result_key` gets their payloads by name."""
        needed = kinds.quorum(mode, quorum, "any", len(kinds.signal_names(signals)))
        return self._signals(signals, options, quorum=needed, several=True)

    def wait_for_approval(
        self,
        signal: str | None = None,
        /,
        *,
        on_reject: str | None = None,
        **options: Unpack[WaitOptions[S]],
    ) -> Self:
        """Wait for `engine.approve` or `engine.reject`, and record who decided."""
        names = [signal or options.get("name") or "approval"]
        return self._signals(names, options, approval=True, on_reject=kinds.jump_target(on_reject))

    def wait_for_workflow(
        self, id_or_state_key: UUID | str, **options: Unpack[WaitOptions[S]]
    ) -> Self:
        """Wait until another workflow completes. `result_key` gets its final state."""
        if not isinstance(id_or_state_key, UUID | str):
            raise DefinitionError("wait_for_workflow takes one id or key; see wait_for_workflows")
        name = self._name(options, f"wait_for_workflow_{self._count}")
        return self._wait(name, "workflows", Bindings(), options, **kinds.awaited(id_or_state_key))

    def wait_for_workflows(
        self,
        ids_or_state_key: Sequence[UUID | str] | str,
        *,
        mode: Literal["all", "any", "quorum"] = "all",
        quorum: int | None = None,
        **options: Unpack[WaitOptions[S]],
    ) -> Self:
        """Wait for several workflows. `result_key` gets the winners' final states, as listed."""
        fields = kinds.awaited(ids_or_state_key)
        fields["quorum"] = kinds.quorum(mode, quorum, "any", len(fields.get("targets", ())) or None)
        name = self._name(options, f"wait_for_workflows_{self._count}")
        return self._wait(name, "workflows", Bindings(), options, several=True, **fields)

    def repeat_until(
        self,
        body: "Handler[S] | Workflow[S]",
        condition: Condition[S],
        *,
        max_passes: int | None = None,
        **options: Unpack[HandlerOptions[S]],
    ) -> Self:
        """Run `body`, a handler or another workflow's steps, until `condition(state)` holds."""
        return self._repeat(body, condition, False, max_passes, options)

    def repeat_while(
        self,
        body: "Handler[S] | Workflow[S]",
        condition: Condition[S],
        *,
        max_passes: int | None = None,
        **options: Unpack[HandlerOptions[S]],
    ) -> Self:
        """Run `body` for as long as `condition(state)` holds, which may be never."""
        return self._repeat(body, condition, True, max_passes, options)

    def compensate_with(
        self, handler: Undo[S], *, if_uncertain: bool = False, **options: Unpack[Attempts]
    ) -> Self:
        """Give the step just before this call its undo."""
        last = self._last
        if last is None:
            raise DefinitionError("compensate_with undoes the step before it; add a step first")
        if last.step.undo:
            raise DefinitionError(
                f"the step {last.step.name!r} already has an undo; combine the two in one handler"
            )
        code, name = Bindings(last.bindings), f"{last.step.name}/undo"
        undo = code.call(name, handler, _STATE, "an undo", if_uncertain=if_uncertain, **options)
        step = replace(last.step, undo=undo)
        return self._with(last=dataclasses.replace(last, step=step, bindings=code))

    # Workflow-wide policy

    def compensate_on_failure(self, enabled: bool = True) -> Self:
        return self._plan(compensate_on_failure=bool(enabled))

    def compensate_on_rewind(self, compensate: bool = True) -> Self:
        return self._plan(compensate_on_rewind=bool(compensate))

    def max_attempts(self, attempts: int) -> Self:
        """The attempts of every step and undo that does not set its own."""
        count = check_count(attempts, "max_attempts")
        return self._with(settings=dataclasses.replace(self._settings, attempts=count))

    def on_cancel(self, handler: Undo[S], **options: Unpack[Attempts]) -> Self:
        """Run `handler(state)` after the last undo of a cancellation."""
        return self._hook("on_cancel", handler, options)

    def on_deadline(self, handler: Undo[S], **options: Unpack[Attempts]) -> Self:
        """Run `handler(state)` when the deadline has failed the run, after any undos."""
        return self._hook("on_deadline", handler, options)

    def must_complete_within(
        self,
        seconds: Seconds = 0,
        minutes: float = 0,
        hours: float = 0,
        days: float = 0,
        *,
        on_deadline: Undo[S] | None = None,
    ) -> Self:
        """Fail the run if it takes longer."""
        deadline = kinds.duration(seconds, minutes, hours, days)
        if not deadline:
            raise DefinitionError("must_complete_within needs a length of time")
        timed = self._plan(deadline=deadline)
        return timed if on_deadline is None else timed.on_deadline(on_deadline)

    def budget(
        self,
        *,
        max_transitions: int | None = None,
        max_items: int | None = None,
        max_state_bytes: int | None = None,
        max_cost: float | None = None,
    ) -> Self:
        """Fail the run when it passes one of these. Handlers report cost with `spend`."""
        counts = {"max_transitions": max_transitions, "max_items": max_items}
        counts["max_state_bytes"] = max_state_bytes
        given: dict[str, Any] = {k: check_count(n, k) for k, n in counts.items() if n is not None}
        if max_cost is not None:
            given["max_cost"] = kinds.cost(max_cost)
        return self._plan(budget=replace(self._settings.plan.budget or Budget(), **given))

    @property
    def _count(self) -> int:
        return self._last.count if self._last else 0

    def _with(self, settings: Settings | None = None, last: Draft | None = None) -> Self:
        made = object.__new__(type(self))
        made._settings, made._last = settings or self._settings, last or self._last
        return made

    def _plan(self, code: Bindings | None = None, **fields: Any) -> Self:
        old = self._settings
        plan = replace(old.plan, **fields)
        return self._with(dataclasses.replace(old, plan=plan, bindings=code or old.bindings))

    def _hook(self, hook: str, handler: Undo[S], options: Attempts) -> Self:
        if getattr(self._settings.plan, hook):
            raise DefinitionError(f"{self.name!r} already has {hook}; combine the two handlers")
        code = Bindings(self._settings.bindings)
        return self._plan(code, **{hook: code.call(f"/{hook}", handler, _STATE, hook, **options)})

    def _name(self, options: Any, default: str) -> str:
        return kinds.step_name(options.pop("name", None), default)

    def _add(
        self,
        name: str,
        kind: Kind,
        code: Bindings,
        options: Any,
        child: "Workflow[Any] | None" = None,
        **fields: Any,
    ) -> Self:
        when, pivot = options.pop("when", None), bool(options.pop("pivot", False))
        if options:
            raise DefinitionError(f"the step {name!r} does not take {', '.join(options)}")
        if when is not None:
            fields["guards"] = (Guard(code.pure(f"{name}/when", when, _STATE, "when")),)
        made = child.definition if child else None
        step = StepPlan(name, kind, pivot=pivot, child=made.plan if made else None, **fields)
        return self._with(last=Draft(self._last, self._count + 1, step, code, made))

    def _wait(self, name: str, kind: Kind, code: Bindings, options: Any, **fields: Any) -> Self:
        fields |= kinds.time_limit(options.pop("timeout", None), options.pop("on_timeout", None))
        key = kinds.state_key(options.pop("result_key", None), "result_key")
        return self._add(name, kind, code, options, result_key=key, **fields)

    def _signals(self, signals: object, options: Any, **fields: Any) -> Self:
        code, names = Bindings(), kinds.signal_names(signals)
        name = self._name(options, "+".join(names)[:200])
        match, model = options.pop("match", None), options.pop("model", None)
        fields |= kinds.signal_checks(code, name, match, model)
        return self._wait(name, "signal", code, options, signals=names, **fields)

    def _repeat(
        self, body: Any, condition: object, repeats_on: bool, max_passes: int | None, options: Any
    ) -> Self:
        if max_passes is None:
            raise DefinitionError("a loop needs a bound; give it max_passes=")
        check_count(max_passes, "max_passes")
        if isinstance(body, Workflow):
            name = self._name(options, body.name)
            if options or body._last is None or not body._settings.is_plain():
                raise DefinitionError(
                    f"the body of the loop {name!r} lends only its steps: it needs at least one, "
                    "options go on those steps, and policies on the outer workflow"
                )
            drafts = list(body._last)
            shift = self._count
        else:
            added = self.then(body, **options)._last
            assert added
            name, drafts, shift = added.step.name, [added], 0
        code = Bindings()
        test = code.pure(f"{name}/repeat", condition, _STATE, "a loop's condition")
        loop = Loop(name, self._count, test, repeats_on, max_passes)
        return self._with(last=append_loop(self._last, drafts, shift, loop, code))


def _workflow(child: object) -> Workflow[Any]:
    if not isinstance(child, Workflow):
        raise DefinitionError(f"expected a Workflow, not {child!r:.80}")
    return child
