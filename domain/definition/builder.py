"""`Workflow`: the immutable builder of definitions, with the steps that run code."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from msgspec.structs import replace
from pydantic import BaseModel

from sagafold.domain.checks import check_count, check_name, check_options
from sagafold.domain.definition import kinds
from sagafold.domain.definition.bindings import Bindings, refuse_undo_of_pure
from sagafold.domain.definition.compile import Defined, Definition, Draft, Settings
from sagafold.domain.definition.governing import Governing
from sagafold.domain.definition.handlers import (
    STATE,
    Condition,
    ForItem,
    Handler,
    S,
    Undo,
    UndoItem,
    check_queue,
    name_of,
)
from sagafold.domain.definition.limit import Limit
from sagafold.domain.definition.loops import append_loop
from sagafold.domain.definition.options import (
    Attempts,
    HandlerOptions,
    QueuedOptions,
    call_options_in,
    check_step_options,
)
from sagafold.domain.definition.plan import Child, Detach, ForEach, Loop, Parallel, Plan, Task
from sagafold.domain.definition.policies import Step
from sagafold.domain.definition.waiting import Waiting
from sagafold.domain.errors import DefinitionError

M = TypeVar("M", bound=BaseModel)


class Workflow(Waiting[S], Governing[S]):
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
        model = None if state is None else kinds.pydantic_model(state, "state")
        label = None if version is None else check_name(str(version), "a version")
        plan = Plan(check_name(name, "a workflow's name"), (), label, has_model=model is not None)
        self._settings, self._last = Settings(plan, model), None

    def then(
        self,
        handler: Handler[S],
        *,
        on_error: str | None = None,
        **options: Unpack[HandlerOptions[S]],
    ) -> Self:
        """Run `handler(state)`, and merge the mapping it returns into the state.

        If its attempts end, the run goes to the step `on_error`, with the text in `state["error"]`.
        A result that cannot be stored still fails the run, because the step has had its effect.
        """
        check_step_options(options, HandlerOptions, "then")
        if isinstance(handler, Defined):
            raise DefinitionError(f"to run {handler.name!r} as a step, use run_workflow")
        if isinstance(handler, Step):
            raise DefinitionError("Step is for a branch of parallel; give then the handler itself")
        code, name = Bindings(), self._name(options, name_of(handler))
        call = code.call(name, handler, STATE, "a step", **call_options_in(options))
        return self._add(name, Task, code, options, call=call, on_error=kinds.jump_target(on_error))

    def parallel(
        self,
        branches: Sequence[Handler[S] | Step[S]],
        *,
        merge: Mapping[str, Callable[..., object]] | None = None,
        **options: Unpack[QueuedOptions[S]],
    ) -> Self:
        """Run the branches at once. `merge` combines the values of a key that several change.

        Each function of `merge` gets the list of values, or two at a time if it has two parameters.
        A branch that returns the whole state gives only the keys that it changed. A model's
        validator that compares fields runs after the merge.
        """
        if given := call_options_in(options).keys() - {"queue"}:
            raise DefinitionError(f"set it on each branch: Step(handler, {min(given)}=...)")
        check_step_options(options, QueuedOptions, "parallel")
        code, name = Bindings(), self._name(options, None, "parallel")
        made = kinds.branches(code, name, branches, options.get("queue"))
        merges = () if merge is None else kinds.merges(code, name, merge)
        return self._add(name, Parallel, code, options, branches=made, merge=merges)

    def for_each(
        self,
        items_key: str,
        handler: ForItem[S] | Defined,
        result_key: str | None = None,
        *,
        compensate_item: UndoItem[S] | None = None,
        if_uncertain: bool = False,
        undo_limit: Limit | None = None,
        concurrency: int | None = None,
        mode: Literal["all", "first_success", "quorum"] = "all",
        quorum: int | None = None,
        reducer: Callable[[list[Any]], object] | None = None,
        item_key: str | None = None,
        **options: Unpack[HandlerOptions[S]],
    ) -> Self:
        """Run `handler(state, item)`, or a child workflow, for each item of `state[items_key]`.

        A child finds its item under `item_key`, which is "item" by default.
        """
        check_step_options(options, HandlerOptions, "for_each")
        code, child = Bindings(), handler.definition if isinstance(handler, Defined) else None
        name = self._name(options, child.plan.name if child else name_of(handler), "for_each")
        fields: dict[str, Any] = {
            "items_key": kinds.required_key(items_key, "items_key"),
            "result_key": kinds.state_key(result_key, "result_key"),
            "concurrency": None if concurrency is None else check_count(concurrency, "concurrency"),
            "quorum": kinds.quorum(mode, quorum, "first_success"),
            "item_undo": code.undo(
                f"{name}/undo_item",
                compensate_item,
                if_uncertain,
                ("state", "item", "result"),
                options.get("transaction"),
                undo_limit,
            ),
        }
        tries = call_options_in(options)
        if child:
            fields["queue"] = check_queue(tries.pop("queue", None))
        if child and tries:
            raise DefinitionError(
                f"set {min(tries)}= on the steps of the child {child.plan.name!r}"
            )
        if child:
            fields["item_key"] = kinds.item_key(item_key)
        elif item_key is not None:
            raise DefinitionError("item_key is for a child workflow; a handler gets (state, item)")
        else:
            fields["call"] = code.call(name, handler, ("state", "item"), "an item's step", **tries)
        refuse_undo_of_pure(fields.get("call"), fields["item_undo"])
        if reducer is not None:
            if result_key is None:
                raise DefinitionError("a reducer's result needs a place; give it result_key=")
            fields["reducer"] = code.pure(f"{name}/reducer", reducer, ("results",), "a reducer")
        return self._add(name, ForEach, code, options, child, **fields)

    def run_workflow(
        self, child: Defined, result_key: str | None = None, **options: Unpack[QueuedOptions[S]]
    ) -> Self:
        """Run `child` from this state. Its result goes under `result_key`, or merges back.

        A function takes the keys of the state that its parameters name.
        """
        check_step_options(options, QueuedOptions, "run_workflow")
        made, key = _definition(child), kinds.state_key(result_key, "result_key")
        name, queue = self._name(options, made.plan.name), check_queue(options.get("queue"))
        return self._add(name, Child, Bindings(), options, made, queue=queue, result_key=key)

    def start_workflow(
        self,
        other: Defined,
        result_key: str | None = None,
        *,
        items_key: str | None = None,
        item_key: str | None = None,
        **options: Unpack[QueuedOptions[S]],
    ) -> Self:
        """Start `other` detached, once or once per item, and put its id under `result_key`."""
        check_step_options(options, QueuedOptions, "start_workflow")
        if items_key is None and item_key is not None:
            raise DefinitionError("item_key needs items_key=, the list to take items from")
        made = _definition(other)
        fields = {
            "result_key": kinds.state_key(result_key, "result_key"),
            "items_key": kinds.state_key(items_key, "items_key"),
            "item_key": items_key and kinds.item_key(item_key),
            "queue": check_queue(options.get("queue")),
        }
        name = self._name(options, f"start_{made.plan.name}"[:200])
        return self._add(name, Detach, Bindings(), options, made, **fields)

    def repeat_until(
        self,
        body: "Handler[S] | Workflow[S]",
        condition: Condition[S],
        *,
        max_passes: int | None = None,
        **options: Unpack[HandlerOptions[S]],
    ) -> Self:
        """Run `body`, a handler or another workflow's steps, until `condition(state)` holds.

        The loop's name means its first step in a jump or in `before=`, and its last as a rewind's
        target. A jump to a step outside leaves the loop. `when=` is asked once, and a
        `compensate_with` after the loop is the undo of the body's last step.
        """
        check_step_options(options, HandlerOptions, "repeat_until")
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
        check_step_options(options, HandlerOptions, "repeat_while")
        return self._repeat(body, condition, True, max_passes, options)

    def compensate_with(
        self, handler: Undo[S], *, if_uncertain: bool = False, **options: Unpack[Attempts]
    ) -> Self:
        """Give the step just before this call its undo.

        After a group, it is one undo for the whole. A part's own undo sees the state after the
        group, or the group's input if that never completed. A branch sees its own result on top.
        """
        check_options(options, Attempts, "compensate_with")
        last = self._last
        if last is None:
            raise DefinitionError("compensate_with undoes the step before it; add a step first")
        if last.step.undo:
            raise DefinitionError(
                f"the step {last.step.name!r} already has an undo; combine the two in one handler"
            )
        code, name = Bindings(last.bindings), f"{last.step.name}/undo"
        undo = code.call(
            name, handler, STATE, "an undo", if_uncertain=if_uncertain, is_undo=True, **options
        )
        refuse_undo_of_pure(getattr(last.step, "call", None), undo)
        step = replace(last.step, undo=undo)
        return self._with(last=dataclasses.replace(last, step=step, bindings=code))

    def _repeat(
        self,
        body: Any,
        condition: object,
        repeats_on: bool,
        max_passes: int | None,
        options: Mapping[str, Any],
    ) -> Self:
        if max_passes is None:
            raise DefinitionError("a loop needs a bound; give it max_passes=")
        check_count(max_passes, "max_passes")
        for_steps = {key: value for key, value in options.items() if key != "when"}
        if isinstance(body, Workflow):
            drafts = self._steps_of(body, sorted(for_steps.keys() - {"name"}))
            taken = any(draft.step.name == body.name for draft in drafts)
            name = self._name(options, f"{body.name}_loop" if taken else body.name)
        else:
            added = self.then(body, **for_steps)._last
            assert added
            name, drafts = added.step.name, [added]
        code, when = Bindings(), options.get("when")
        entry = None if when is None else code.pure(f"{name}/enter", when, STATE, "when")
        test = code.pure(f"{name}/repeat", condition, STATE, "a loop's condition")
        loop = Loop(name, self._count, test, repeats_on, max_passes)
        return self._with(last=append_loop(self._last, drafts, loop, entry, code))

    def _steps_of(self, body: "Workflow[Any]", options: list[str]) -> list[Draft]:
        """A loop's body lends its steps to this workflow, and nothing else."""
        what = f"the loop's body {body.name!r}"
        if body._last is None:
            raise DefinitionError(f"{what} has no steps; add at least one")
        if options:
            raise DefinitionError(f"set {options[0]}= on the steps of {what}")
        if not body._settings.is_plain():
            raise DefinitionError(f"{what} lends only its steps; set policies on {self.name!r}")
        if body._settings.model not in (None, self._settings.model):
            raise DefinitionError(f"{what} shares the state of {self.name!r}; give both one state=")
        return list(body._last)


def _definition(child: object) -> Definition:
    if not isinstance(child, Defined):
        raise DefinitionError(f"expected a Workflow, not {child!r:.80}; a handler goes in then")
    return child.definition
