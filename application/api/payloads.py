"""A signal's payload, checked and encoded as far as its sender can."""

from contextlib import suppress
from typing import Any

from sagafold.domain.decide.signals import next_reader
from sagafold.domain.errors import CodeMismatch
from sagafold.domain.run import Run
from sagafold.domain.state import Limits, refuse_reserved_key
from sagafold.domain.steps.signal import changes_for
from sagafold.functions.forms import write_by_type
from sagafold.worker import payloads
from sagafold.worker.registry import Registry


def encode_payload(run: Run, name: str, payload: Any, registry: Registry) -> bytes:
    """A sender that has the models validates here; for one that has not, the worker does."""
    refuse_reserved_key(payload, "the payload")
    plan = run.plan
    if plan.body:
        encoded = write_by_type(payload, "the payload", run.limits)
    else:
        encoded = registry.encode_payload(run, plan.waits_for(name), payload)
    if step := next_reader(run, name):
        models_needed = filter(None, (step.payload_model, *plan.needs()))
        if all(registry.lookup(plan, model) for model in models_needed):
            with suppress(CodeMismatch):  # The signal is kept for a build that can read the state.
                changes_for(run, registry, step, {name: encoded})
    return encoded


def encode_early_payload(payload: Any, limits: Limits) -> bytes:
    """For a run that does not exist yet, so that none of its models is known."""
    refuse_reserved_key(payload, "the payload")
    encoded = payloads.encode(Run("", limits=limits), None, payload, None, None)
    limits.check_size(len(encoded), "the payload")
    return encoded
