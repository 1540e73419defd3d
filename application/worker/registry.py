"""The code that a process has, found by workflow name and handler name."""

import inspect
import re
from functools import partial
from typing import Any

from sagafold.domain import values
from sagafold.domain.definition.builder import Workflow
from sagafold.domain.definition.compile import Definition
from sagafold.domain.definition.handlers import Binding
from sagafold.domain.definition.plan import MODEL, Plan, StepPlan
from sagafold.domain.definition.unnamed import place_now
from sagafold.domain.errors import DefinitionError, PermanentError, StateError, describe
from sagafold.domain.fold.run import Run
from sagafold.domain.state import State, as_value, decode_state
from sagafold.worker import models


class Registry:
    """Also the domain's `Code`."""

    def __init__(self) -> None:
        self._versions: dict[str, dict[str | None, Definition]] = {}
        self.revision = 0

    def register(self, workflow: Workflow[Any], *, replace: bool = True) -> Definition:
        """A definition replaces an earlier one of its name and version: that is how a fix lands."""
        if not isinstance(workflow, Workflow):
            raise DefinitionError(f"expected a Workflow, not {workflow!r:.80}")
        definition = workflow.definition
        plan = definition.plan
        if self._versions.get(plan.name, {}).get(plan.version) is not definition:
            family = _family(definition, {})
            for (name, version), member in family.items():
                earlier = self._versions.get(name, {}).get(version)
                if earlier and not replace:
                    _require_same(earlier, member)
            for (name, version), member in family.items():
                self._versions[name] = self._versions.get(name, {}) | {version: member}
            self.revision += 1
        return definition

    def newest(self, name: str) -> Definition | None:
        versions = self._newest_first(name)
        return versions[0] if versions else None

    def _newest_first(self, name: str) -> list[Definition]:
        return sorted(self._versions.get(name, {}).values(), key=_version_order, reverse=True)

    def source_of(self, name: str, version: str | None, handler: str) -> Definition | None:
        """The run's own version if that is here and has it, and else the newest that has it."""
        versions = self._versions.get(name)
        if versions is None:
            return None
        own = versions.get(version)
        if own and handler in own.bindings:
            return own
        return next((each for each in self._newest_first(name) if handler in each.bindings), None)

    def find(self, name: str, version: str | None, handler: str) -> Binding | None:
        source = self.source_of(name, version, handler)
        return source.bindings[handler] if source else None

    def binding(self, plan: Plan, handler: str) -> Binding:
        source = self.source_of(plan.name, plan.version, handler)
        if source is None:
            raise StateError(f"{plan.name!r} has no handler {handler!r} here")
        place = place_now(plan, source.plan, handler)
        if place is None:
            return Binding(partial(_refuse_to_guess, handler))
        return source.bindings[place]

    def model(self, plan: Plan) -> models.Model | None:
        binding = self.find(plan.name, plan.version, MODEL) if plan.has_model else None
        return binding.target if binding else None

    def handlers(self) -> dict[str, list[str]]:
        return {
            name: sorted({handler for known in versions.values() for handler in known.bindings})
            for name, versions in list(self._versions.items())
        }

    def test(self, run: Run, condition: str) -> bool:
        return bool(self._call(run, condition, self._state(run)))

    def matches(self, run: Run, step: StepPlan, payload: bytes) -> bool:
        value = values.decode(payload)
        if step.payload_model:
            model = self.binding(run.plan, step.payload_model).target
            value = models.validate(model, value, "the payload", stored=True)
        return step.match is None or bool(self._call(run, step.match, self._state(run), value))

    def conform_payload(self, run: Run, model: str, payload: bytes) -> bytes:
        reader, given = self.binding(run.plan, model).target, values.decode(payload)
        fields = models.encode_update(reader, None, given, "the payload", run.limits, lax=True)
        return as_value(fields)

    def reduce(self, run: Run, reducer: str, results: bytes) -> bytes:
        value = self._call(run, reducer, values.decode(results))
        model, state, key = self.model(run.plan), run.history.state, run.step.result_key or ""
        if model is None:
            return run.limits.encode(value, "the reducer's result")
        return (state | models.encode_update(model, state, {key: value}, "the state", run.limits))[
            key
        ]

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


def _refuse_to_guess(handler: str, *arguments: object) -> None:
    raise PermanentError(
        f"the steps have moved since this run began, and the code of {handler!r} cannot be told "
        "from the others; register the old definition, or upgrade the run, and give steps name="
    )


def _family(
    definition: Definition, found: dict[tuple[str, str | None], Definition]
) -> dict[tuple[str, str | None], Definition]:
    earlier = found.setdefault((definition.plan.name, definition.plan.version), definition)
    _require_same(earlier, definition)
    for child in definition.children:
        _family(child, found)
    return found


def _require_same(earlier: Definition, later: Definition) -> None:
    """Two definitions may share a name and version if they agree on what each handler is."""
    if earlier is not later and earlier.bindings != later.bindings:
        raise DefinitionError(
            f"two different workflows are named {later.plan.name!r}, and runs find their code by "
            "name; rename one, or give them different version="
        )


def _version_order(definition: Definition) -> list[tuple[int, str]]:
    """Numbers in a version count as numbers, so 1.10 is newer than 1.9."""
    pieces = re.findall(r"[0-9]+|[^0-9]+", definition.plan.version or "")
    return [
        (int(piece), "") if piece.isascii() and piece.isdigit() else (-1, piece) for piece in pieces
    ]
