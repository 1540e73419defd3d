"""A result that a person gives in a handler's place, put as the ledger keeps it."""

from collections.abc import Mapping
from typing import Any

from sagafold import models
from sagafold.domain.decide.resolving import Finding
from sagafold.domain.definition.plan import RESULT, AnyStep, Task
from sagafold.domain.definition.restart import Restart
from sagafold.domain.effects.effect import Effect
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.fold.sites import merged_keys
from sagafold.domain.run import Run
from sagafold.domain.state import NEXT_STEP, RESTART, encode_state, pack, written
from sagafold.functions.forms import write_by_type
from sagafold.worker.registry import Registry


def finding_for(run: Run, effect: Effect, outcome: Any, result: Any, registry: Registry) -> Finding:
    """A result is checked against the model here if that is at hand, and by the worker anyway."""
    if outcome != "happened" or result is None:
        return Finding(outcome)
    model, what = registry.model(run.plan), "the result"
    if run.plan.body:
        # The step of an earlier round's effect is not among those of this round.
        step = None if effect.final else run.plan.steps[effect.site.step]
        return Finding(outcome, call_result(run, step, result, registry))
    if effect.site.role == "item":
        return Finding(outcome, models.encode_item(None, None, result, run.limits).decode())
    if isinstance(result, Restart) and effect.site.role == "step":
        return Finding(
            outcome, pack(models.encode_restart(model, result.state, run.limits)), RESTART
        )
    result, next_step = models.as_mapping(result), None
    if not isinstance(result, Mapping):
        raise InvalidArgument(f"a step returns a mapping or None, not a {type(result).__name__}")
    if effect.site.role == "step" and NEXT_STEP in result:
        result = dict(result)
        run.plan.jump_to(next_step := result.pop(NEXT_STEP))
    state = run.history.state_at(effect.base)
    if model is None:
        encoded = encode_state(result, what, run.limits)
    else:
        encode = models.encode_branch if effect.site.role == "branch" else models.encode_update
        encoded = encode(model, state, result, what, run.limits)
    merged = merged_keys(run, effect.site)
    return Finding(outcome, pack(written(state, encoded, merged)), next_step)


def call_result(run: Run, step: AnyStep | None, result: Any, registry: Registry) -> str:
    """What a person gives as the result of a function's call. Without the code, a worker checks."""
    binding = registry.lookup(run.plan, step.call.handler) if isinstance(step, Task) else None
    if binding and binding.codec:
        return pack(binding.codec.write(result, run.limits, given=True))
    return pack({RESULT: write_by_type(result, "the result", run.limits)})
