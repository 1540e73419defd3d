"""The code that a process has, found by workflow name and handler name."""

import inspect
import re
from collections.abc import Collection
from functools import reduce
from typing import Any, NamedTuple

from sagafold import models
from sagafold.domain import values
from sagafold.domain.definition.compile import Defined, Definition
from sagafold.domain.definition.handlers import Binding
from sagafold.domain.definition.limit import Limit
from sagafold.domain.definition.plan import MODEL, Plan, SignalWait
from sagafold.domain.definition.same_code import changed_handlers, is_same, require_same
from sagafold.domain.definition.signatures import signature_of
from sagafold.domain.definition.unnamed import need_of, place_for
from sagafold.domain.errors import CodeMismatch, DefinitionError, StateError, describe
from sagafold.domain.fold.rounds import without_calls
from sagafold.domain.run import Run
from sagafold.domain.state import State, decode_state
from sagafold.worker import payloads


class Replacement(NamedTuple):
    plan: Plan
    handlers: list[str]
    parents: list[Plan]


class Registry:
    """Also the domain's `Code`."""

    def __init__(self, token: str = "") -> None:
        """`token` tells this process's code from any other's."""
        self._token = token
        self._versions: dict[str, dict[str | None, Definition]] = {}
        self._limits: dict[str, Limit] = {}
        self.revision = self._replacements = 0

    @property
    def limits(self) -> list[Limit]:
        return list(self._limits.values())

    @property
    def id(self) -> str:
        return f"{self._token}.{self._replacements}"

    def register(self, workflow: Defined, *, replace: bool = True) -> Definition:
        """A definition replaces an earlier one of its name and version: that is how a fix lands."""
        if not isinstance(workflow, Defined):
            raise DefinitionError(f"expected a Workflow or a @workflow, not {workflow!r:.80}")
        return self._add(workflow.definition, replace)

    def add_if_new(self, definition: Definition) -> None:
        """For a child that a body has reached in a way that its code did not show."""
        if definition.plan.version not in self._versions.get(definition.plan.name, {}):
            self._add(definition, replace=False)

    def _add(self, definition: Definition, replace: bool) -> Definition:
        plan = definition.plan
        if self._versions.get(plan.name, {}).get(plan.version) is not definition:
            family = _family(definition, {})
            for (name, version), member in family.items():
                earlier = self._versions.get(name, {}).get(version)
                if earlier and not replace:
                    require_same(earlier, member)
            self._limits = _limits_in(self._others(family) + list(family.values()))
            self._replacements += any(name in self._versions for name, _ in family)
            for (name, version), member in family.items():
                self._versions[name] = self._versions.get(name, {}) | {version: member}
            self.revision += 1
        return definition

    def require_agreement(self, limit: Limit) -> None:
        """For the limit of a step that a body has reached in a way that its code did not show."""
        if (known := self._limits.setdefault(limit.name, limit)) is not limit and (
            difference := _difference(known, limit)
        ):
            raise CodeMismatch(difference)

    def _others(self, replaced: Collection[tuple[str, str | None]]) -> list[Definition]:
        return [
            definition
            for name, versions in self._versions.items()
            for version, definition in versions.items()
            if (name, version) not in replaced
        ]

    def replaced_by(self, workflow: Defined) -> list[Replacement]:
        """The registered code that registering `workflow` would take away."""
        definition = workflow.definition
        plan = definition.plan
        if self._versions.get(plan.name, {}).get(plan.version) is definition:
            return []
        found = []
        for (name, version), member in _family(definition, {}).items():
            earlier = self._versions.get(name, {}).get(version)
            if (
                earlier
                and earlier is not member
                and (handlers := changed_handlers(earlier, member))
            ):
                found.append(Replacement(earlier.plan, handlers, self._starters(earlier.plan)))
        return found

    def _starters(self, plan: Plan) -> list[Plan]:
        """The registered workflows that have a child of this name and version, at any depth."""
        return [
            each.plan
            for versions in list(self._versions.values())
            for each in versions.values()
            if any((plan.name, plan.version) in _family(child, {}) for child in each.children)
        ]

    def newest(self, name: str) -> Definition | None:
        versions = self._newest_first(name)
        return versions[0] if versions else None

    def next_round(self, run: Run, state: State) -> tuple[Plan, State]:
        """A worker that has only an older version does not take the run back to that."""
        plan, newest = run.plan, self.newest(run.plan.name)
        if newest is None or _version_order(newest.plan) < _version_order(plan):
            return without_calls(plan), state
        if newest.function:
            state = newest.function.parameters.write({}, run.limits)[0] | state
        return newest.plan, state

    def _newest_first(self, name: str) -> list[Definition]:
        return sorted(
            self._versions.get(name, {}).values(),
            key=lambda each: _version_order(each.plan),
            reverse=True,
        )

    def source_of(self, name: str, version: str | None, need: str) -> Definition | None:
        """The run's own version if that is here and has it, and else the newest that has it."""
        versions = self._versions.get(name)
        if versions is None:
            return None
        own = versions.get(version)
        if own and _binding_in(own, need):
            return own
        return next((each for each in self._newest_first(name) if _binding_in(each, need)), None)

    def find(self, name: str, version: str | None, need: str) -> Binding | None:
        """`need` is as a lane has it. With a run's plan at hand, use `lookup`."""
        versions = self._versions.get(name)
        own = versions.get(version) if versions else None
        if own and need in own.bindings:
            return own.bindings[need]
        source = self.source_of(name, version, need)
        return _binding_in(source, need) if source else None

    def lookup(self, plan: Plan, handler: str) -> Binding | None:
        """The code for a handler of a stored plan."""
        return self.find(plan.name, plan.version, need_of(plan, handler))

    def binding(self, plan: Plan, handler: str) -> Binding:
        if found := self.lookup(plan, handler):
            return found
        raise CodeMismatch(f"{plan.name!r} has no handler {handler!r} here")

    def function(self, plan: Plan) -> Any:
        """The decorated function, if the plan is one's and that is here."""
        source = self.source_of(plan.name, plan.version, plan.body) if plan.body else None
        return source.function if source else None

    def model(self, plan: Plan) -> models.Model | None:
        """A run that began with no model gets one if its handlers now come with one."""
        if plan.body:
            return None
        if plan.has_model:
            binding = self.find(plan.name, plan.version, MODEL)
        else:
            source = self._versions.get(plan.name, {}).get(plan.version) or self.newest(plan.name)
            binding = source.bindings.get(MODEL) if source else None
        return binding.target if binding else None

    def handlers(self) -> dict[str, list[str]]:
        """What `unnamed.is_offered` takes, for each workflow."""
        return {
            name: sorted(
                {need_of(each.plan, key) for each in versions.values() for key in each.bindings}
            )
            for name, versions in self._versions.copy().items()
        }

    def test(self, run: Run, condition: str) -> bool:
        return bool(self._call(run, condition, self._state(run)))

    def matches(self, run: Run, step: SignalWait, payload: bytes) -> bool:
        own = self.binding(run.plan, step.payload_model).target if step.payload_model else None
        value = payloads.read(run, step, payload, own, self.model(run.plan))
        return step.match is None or bool(self._call(run, step.match, self._state(run), value))

    def conform_payload(self, run: Run, step: SignalWait, payload: bytes) -> bytes:
        own = self.binding(run.plan, step.payload_model or "").target
        return payloads.conform(run, step, payload, own, self.model(run.plan))

    def encode_payload(self, run: Run, waits: Collection[SignalWait], payload: Any) -> bytes:
        """A payload for any of `waits`, through those of the models that this process has."""
        state_model, refusals = self.model(run.plan), []
        # Which wait will read it is not known, so it can be put as a field only if they agree.
        agree = len({(step.result_key, step.several) for step in waits}) == 1
        for step in waits:
            own = self.lookup(run.plan, step.payload_model) if step.payload_model else None
            try:
                wait = step if agree else None
                return payloads.encode(run, wait, payload, own.target if own else None, state_model)
            except StateError as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]
        return payloads.encode(run, None, payload, None, None)

    def reduce(self, run: Run, key: str, reducer: str, results: bytes) -> bytes:
        value = self._call(run, reducer, values.decode(results))
        return models.encode_field(self.model(run.plan), run.history.state, key, value, run.limits)

    def merge(self, run: Run, key: str, handler_name: str, texts: list[bytes]) -> bytes:
        """One value for `key`, from those that the branches gave it, in their order."""
        model, state = self.model(run.plan), run.history.state
        given = [models.read_field(model, state, key, text) for text in texts]
        if _takes_one_argument(self.binding(run.plan, handler_name)):
            value = self._call(run, handler_name, given)
        else:
            value = reduce(lambda one, other: self._call(run, handler_name, one, other), given)
        return models.encode_field(model, state, key, value, run.limits)

    def new_defaults(self, run: Run) -> State:
        """The defaults of the fields that the stored state lacks, drawn now."""
        model = self.model(run.plan)
        return models.new_defaults(model, run.history.state, run.limits) if model else {}

    def conform(self, run: Run, changes: State) -> State:
        model = self.binding(run.plan, MODEL).target
        return models.conform(model, run.history.state, changes, run.limits)

    def conform_input(self, run: Run) -> State:
        model = self.binding(run.plan, MODEL).target
        return models.conform(model, {}, run.history.state, run.limits)

    def _state(self, run: Run) -> Any:
        model, state = self.model(run.plan), run.history.state
        return models.read(model, state) if model else decode_state(state)

    def _call(self, run: Run, name: str, *arguments: Any) -> Any:
        binding = self.binding(run.plan, name)
        try:
            answer = binding.function()(*arguments)
        except BaseException as error:
            raise StateError(f"{name} raised {describe(error)}") from error
        if inspect.iscoroutine(answer):  # Which would count as true.
            answer.close()
            raise StateError(f"{name} returned a coroutine; it must be a plain, quick function")
        return answer


def _binding_in(definition: Definition, need: str) -> Binding | None:
    return definition.bindings.get(need) or definition.bindings.get(
        place_for(definition.plan, need)
    )


def _takes_one_argument(binding: Binding) -> bool:
    try:
        signature_of(binding.function()).bind(None)
    except TypeError:
        return False
    except ValueError:
        pass  # A built-in with no signature, such as `max`, takes a list.
    return True


def _family(
    definition: Definition, found: dict[tuple[str, str | None], Definition]
) -> dict[tuple[str, str | None], Definition]:
    name = definition.plan.name, definition.plan.version
    if found.get(name) is definition:
        return found  # A function may be its own child.
    require_same(found.setdefault(name, definition), definition)
    for child in (
        definition.children if found[name] is definition or not definition.function else ()
    ):
        _family(child, found)
    return found


def _limits_in(definitions: list[Definition]) -> dict[str, Limit]:
    found: dict[str, Limit] = {}
    for definition in definitions:
        for limit in definition.limits:
            if difference := _difference(found.setdefault(limit.name, limit), limit):
                raise DefinitionError(f"in {definition.plan.name!r}, {difference}")
    return found


def _difference(one: Limit, other: Limit) -> str | None:
    caps_agree = (one.concurrent, one.per_second) == (other.concurrent, other.per_second)
    if caps_agree and is_same(one.key, other.key):
        return None
    return (
        f"two different limits are named {one.name!r}: they differ in their "
        f"{'key' if caps_agree else 'numbers'}; make one Limit and use it everywhere"
    )


def _version_order(plan: Plan) -> list[tuple[int, str]]:
    """Numbers in a version count as numbers, so 1.10 is newer than 1.9."""
    pieces = re.findall(r"[0-9]+|[^0-9]+", plan.version or "")
    return [
        (int(piece), "") if piece.isascii() and piece.isdigit() else (-1, piece) for piece in pieces
    ]
