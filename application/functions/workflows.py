"""`@workflow`: an `async def` whose body the engine drives."""

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping
from copy import copy
from types import FrameType
from typing import Any, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack, overload

import msgspec

from sagafold import models
from sagafold.domain.checks import check_options
from sagafold.domain.definition.bindings import Bindings
from sagafold.domain.definition.builder import Workflow
from sagafold.domain.definition.compile import Defined, Definition
from sagafold.domain.definition.handlers import Binding, Exceptions, Undo, check_queue, name_of
from sagafold.domain.definition.plan import MODEL, RESULT, Child, read_plan
from sagafold.domain.definition.policies import DEFAULT_ATTEMPTS
from sagafold.domain.definition.same_code import require_same
from sagafold.domain.errors import DefinitionError, InvalidArgument
from sagafold.domain.moments import Seconds
from sagafold.domain.programs.body import Wanted
from sagafold.domain.state import Limits, State, decode_state, encode_state, pack
from sagafold.functions.discovery import mentioned_by
from sagafold.functions.driver import Driver
from sagafold.functions.parameters import Parameters, names_in
from sagafold.functions.requests import (
    Call,
    Scope,
    current_scope,
    refuse_declaring_in_body,
    require_scope,
)
from sagafold.functions.steps import ByArguments, Declared, StepFunction, every_step

P = ParamSpec("P")
R = TypeVar("R")


class WorkflowOptions(TypedDict, total=False):
    name: str | None
    version: str | int | None
    compensate_on_failure: bool | Exceptions
    """True, or the errors for which alone a failure unwinds."""
    compensate_on_rewind: bool | None
    max_attempts: int
    must_complete_within: Seconds | None
    on_cancel: Undo[dict[str, Any]] | None
    on_deadline: Undo[dict[str, Any]] | None
    budget: Mapping[str, Any] | None
    steps: Iterable["StepFunction[..., Any] | Defined"]
    """Steps and children that the body reaches in a way that its code does not show."""


def _policies(name: str, options: WorkflowOptions) -> Workflow[Any]:
    """A builder with no steps checks and holds what the two kinds of workflow share."""
    made = Workflow(name, version=options.get("version"))
    made = made.max_attempts(options.get("max_attempts", DEFAULT_ATTEMPTS))
    unwinds = options.get("compensate_on_failure", False)
    made = (
        made.compensate_on_failure(unwinds)
        if isinstance(unwinds, bool)
        else made.compensate_on_failure(only=unwinds)
    )
    if (on_rewind := options.get("compensate_on_rewind")) is not None:
        made = made.compensate_on_rewind(on_rewind)
    if (deadline := options.get("must_complete_within")) is not None:
        made = made.must_complete_within(deadline)
    if on_cancel := options.get("on_cancel"):
        made = made.on_cancel(on_cancel)
    if on_deadline := options.get("on_deadline"):
        made = made.on_deadline(on_deadline)
    return made.budget(**budget) if (budget := options.get("budget")) else made


class _StepBindings(Bindings):
    """A run may need the undo of a step that the body no longer mentions."""

    def __init__(self, bindings: Bindings, workflow: "WorkflowFunction[..., Any]") -> None:
        super().__init__(bindings)
        self._workflow = workflow

    def get(self, name: str, default: Any = None) -> Any:
        named = name.partition("/")[0]
        if named and name not in self:
            return self._workflow.unmentioned(named).get(name, default)
        return super().get(name, default)


class WorkflowFunction(Defined, Generic[P, R]):
    """Call it for something to give to the engine, or to await as a child. `fn` is the body."""

    def __init__(
        self,
        function: Callable[P, Coroutine[Any, Any, R]],
        options: WorkflowOptions,
        frame: FrameType,
    ) -> None:
        if not inspect.iscoroutinefunction(function):
            raise DefinitionError(f"@workflow goes on an `async def`, not on {function!r:.80}")
        functools.update_wrapper(self, function, updated=())
        self.fn, self._options = function, options
        self._policies = _policies(options.get("name") or name_of(function) or "", options)
        self._attempts = options.get("max_attempts", DEFAULT_ATTEMPTS)
        refuse_declaring_in_body(f"the workflow {self.name}", frame)
        self._scope = names_in(frame)
        self.parameters = Parameters(function, self.name, self._scope)
        self.steps: dict[str, StepFunction[..., Any]] = {}
        self._adopted: dict[str, Declared] = {}
        self._definition: Definition | None = None
        self._changes: tuple[Callable[[str, str, Binding], Binding], ...] = ()
        self._copies: dict[Defined, Defined] = {}
        self._children: dict[tuple[str, str | None], Definition] = {}

    @property
    def name(self) -> str:
        return self._policies.name

    @property
    def version(self) -> str | None:
        return self._policies.version

    def __repr__(self) -> str:
        return f"<workflow {self.name!r}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[object, None, R]:
        call: Any = WorkflowCall(self, self.parameters.bind(args, kwargs), current_scope.get())
        return call  # type: ignore[no-any-return]

    @property
    def definition(self) -> Definition:
        """It is made when first needed, by when the steps below the body have been declared."""
        if self._definition is None:
            mentioned = self._mentioned()
            steps = [each for each in mentioned if isinstance(each, StepFunction)]
            base, body = self._policies.definition, f"/body {self.version or ''}".strip()
            plan = msgspec.structs.replace(
                base.plan,
                body=body,
                mentions_pivot=self._reaches_pivot(mentioned, {self}),
                mentions_limit=any(step.has_limit for step in steps),
            )
            bindings = _StepBindings(
                Bindings(self._rebound(base.bindings) | {body: Binding(self.fn)}), self
            )
            # It is set first, since a workflow may be its own child.
            made = self._definition = Definition(plan, bindings, [], self)
            try:
                for step in steps:
                    self.adopt(step)
                made.children.extend(
                    self.as_child(each) for each in mentioned if isinstance(each, Defined)
                )
            except BaseException:
                self._definition, self._adopted = None, {}
                raise
        return self._definition

    def _mentioned(self) -> list["StepFunction[..., Any] | Defined"]:
        return list(mentioned_by(self.fn, *self._options.get("steps", ())))

    def _reaches_pivot(self, mentioned: Iterable[object], seen: set[object]) -> bool:
        """Functions may be each other's children, so their definitions cannot be asked."""
        for each in mentioned:
            if isinstance(each, StepFunction) and each.is_pivot:
                return True
            if isinstance(each, Workflow) and each.definition.plan.has_pivot:
                return True
            if isinstance(each, WorkflowFunction) and each not in seen:
                seen.add(each)
                if self._reaches_pivot(each._mentioned(), seen):
                    return True
        return False

    def adopt(self, step: "StepFunction[..., Any]") -> Declared:
        """Make `step` one of this workflow's, if it is not yet."""
        declared = step.declared(self._attempts)
        if self._adopted.get(step.name) is not declared:
            known = self.steps.setdefault(step.name, step)
            if known is not step and not known.is_like(step):
                raise DefinitionError(
                    f"{step.place}: two steps of {self.name!r} are named {step.name!r}; the other "
                    f"is at {known.place}. Runs find their code by name, so give one name="
                )
            self.definition.bindings.update(self._rebound(declared.bindings))
            self._adopted[step.name] = declared
        return declared

    def with_bindings(self, change: Callable[[str, str, Binding], Binding]) -> Self:
        """A copy in which `change(workflow's name, stored name, code)` is each handler's code."""
        made = copy(self)
        made.steps, made._adopted, made._definition, made._children = {}, {}, None, {}
        made._changes = (*self._changes, change)
        made._copies = {self: made}
        return made

    def as_child(self, child: Defined) -> Definition:
        """A copy has copies for children, and each of them once."""
        own = child.definition
        require_same(self._children.setdefault((own.plan.name, own.plan.version), own), own)
        if not self._changes:
            return own
        if child not in self._copies:
            made: Any = child
            for change in self._changes:
                made = made.with_bindings(change)
            made._copies = self._copies
            self._copies[child] = made
        return self._copies[child].definition

    def _rebound(self, bindings: Bindings) -> Bindings:
        for change in self._changes:
            bindings = Bindings({key: change(self.name, key, b) for key, b in bindings.items()})
        return bindings

    def unmentioned(self, name: str) -> Bindings:
        """The code of a step that is declared beside the body, or else of the only one so named."""
        if name in self.steps:
            return Bindings()
        named = [step for step in list(every_step.values()) if step.name == name]
        beside = {id(each) for each in (*self._scope.values(), *self.fn.__globals__.values())}
        named = [step for step in named if id(step) in beside] or named
        if not (named and all(map(named[-1].is_like, named))):
            return Bindings()
        return named[-1].declared(self._attempts).bindings

    def begin(self, note_child: Callable[[Definition], None]) -> Driver:
        return Driver(self.definition, self.fn, self.parameters, note_child)

    def input_from(self, given: Any, limits: Limits, *, whole: bool = True) -> State:
        if isinstance(given, WorkflowCall):
            return self.parameters.write(given.given, limits)[0]
        return self.parameters.convert(given, limits, whole=whole)

    def arguments_in(self, given: Any, encoded: State) -> dict[str, Any]:
        """Those that the caller gave, as the body gets them, however they were written."""
        if isinstance(given, WorkflowCall):
            return given.given
        return {name: self.parameters.read_one(name, encoded) for name in given}

    def result_from(self, text: bytes) -> Any:
        return self.parameters.result.read(text, f"the result of {self.name}")


def _as_child(
    child: Definition, slot: str, queue: str | None, state: State, defaults: tuple[str, ...] = ()
) -> Wanted:
    step, text = _declaration(child.plan.text, queue)
    return Wanted(slot, step, text, state, pack(state), defaults)


@functools.lru_cache(maxsize=128)
def _declaration(plan_text: str, queue: str | None) -> tuple[Child, str]:
    plan = read_plan(plan_text)
    step = Child(name=plan.name, child=plan, result_key=RESULT, queue=queue)
    return step, msgspec.json.encode(step).decode()


class WorkflowCall(ByArguments):
    """A workflow with its arguments."""

    queue: str | None = None

    def __init__(
        self, workflow: WorkflowFunction[..., Any], given: dict[str, Any], scope: Scope | None
    ) -> None:
        self.workflow = workflow
        super().__init__(workflow.name, workflow.parameters, given, scope)

    @property
    def child(self) -> Defined:
        return self.workflow

    def wanted(self, slot: str, workflow: Definition, limits: Limits, now: int) -> Wanted:
        return _as_child(
            self.child.definition, slot, self.queue, *self.parameters.write(self.given, limits)
        )

    def __repr__(self) -> str:
        return f"<call of workflow {self.name!r}>"


class _BuilderCall(Call):
    queue: str | None = None

    def __init__(self, child: Workflow[Any], state: Any, scope: Scope) -> None:
        self._workflow, self._child, self._state = child, child.definition, state
        super().__init__(child.name, scope)

    @property
    def child(self) -> Defined:
        return self._workflow

    def wanted(self, slot: str, workflow: Definition, limits: Limits, now: int) -> Wanted:
        given, what = models.as_mapping(self._state), f"the state of {self.name}"
        if (model := self._child.bindings.get(MODEL)) is None:
            return _as_child(self._child, slot, self.queue, encode_state(given, what, limits))
        # What the model fills in may be drawn afresh, so it is no part of what the body asked.
        state = models.encode_update(model.target, None, given, what, limits)
        named = self._state.model_fields_set if given is not self._state else given
        return _as_child(
            self._child, slot, self.queue, state, tuple(key for key in state if key not in named)
        )

    def differences(self, recorded: State, defaults: tuple[str, ...]) -> list[str]:
        now = self.wanted("", self._child, Limits(), 0)
        ours = decode_state({k: text for k, text in now.input.items() if k not in now.defaults})
        theirs = decode_state({k: text for k, text in recorded.items() if k not in defaults})
        return [
            key
            for key in ours | theirs
            if key not in ours.keys() & theirs.keys() or ours[key] != theirs[key]
        ]


@overload
def run_workflow(
    child: Workflow[Any], state: Any = None, *, queue: str | None = None
) -> Coroutine[Any, Any, dict[str, Any]]: ...
@overload
def run_workflow(
    child: Coroutine[Any, Any, R], *, queue: str | None = None
) -> Coroutine[object, None, R]: ...
def run_workflow(child: Any, state: Any = None, *, queue: str | None = None) -> Any:
    """Await a child, perhaps on another `queue`: a builder's workflow, or a call of a function."""
    scope = require_scope("run_workflow()")
    if isinstance(child, Workflow):
        child = _BuilderCall(child, {} if state is None else state, scope)
    elif not isinstance(child, WorkflowCall) or state is not None:
        raise InvalidArgument(
            f"run_workflow takes a Workflow, not {child!r:.80}; call a function with its arguments"
        )
    child.queue = check_queue(queue)
    return child


@overload
def workflow(function: Callable[P, Coroutine[Any, Any, R]], /) -> WorkflowFunction[P, R]: ...
@overload
def workflow(
    **options: Unpack[WorkflowOptions],
) -> Callable[[Callable[P, Coroutine[Any, Any, R]]], WorkflowFunction[P, R]]: ...
def workflow(function: Any = None, /, **options: Any) -> Any:
    """Make an `async def` a workflow.

    A `StepFailed` or a `PermanentError` from its body fails the run, as does an `ExceptionGroup` of
    them. Any other exception is a bug, and the run waits for a fix.
    """
    check_options(options, WorkflowOptions, "@workflow")
    chosen: Any = options

    def declare(body: Any, depth: int = 1) -> Any:
        return WorkflowFunction(body, chosen, sys._getframe(depth))

    return declare if function is None else declare(function, 2)
