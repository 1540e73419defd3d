"""The commands on a run, each declared once. They only record, so they need no workflow's code."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self, get_args
from uuid import UUID, uuid5

from msgspec import structs
from pydantic import BaseModel, Field, PrivateAttr, SkipValidation

from sagafold import models
from sagafold.api.arguments import optional_name
from sagafold.api.command import (
    Choice,
    Command,
    Flag,
    Names,
    Number,
    Preview,
    Setting,
    Spelling,
    Text,
    checked,
)
from sagafold.api.given_results import call_result, finding_for
from sagafold.api.input_digests import steady
from sagafold.api.payloads import encode_payload
from sagafold.api.selection import Selection
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.checks import check_name
from sagafold.domain.decide import commands, resolving, rewind, signals
from sagafold.domain.effects.effect import Consent, Effect
from sagafold.domain.errors import CommandRefused, InvalidArgument
from sagafold.domain.ports import Transaction
from sagafold.domain.programs.port import Target
from sagafold.domain.run import Run, Status
from sagafold.domain.state import State, changed
from sagafold.functions.forms import write_by_type
from sagafold.projections.rewind_plan import plan_of
from sagafold.worker.registry import Registry

__all__ = [
    "Approve",
    "Cancel",
    "Command",
    "Fork",
    "Pause",
    "Reject",
    "Resolve",
    "Resume",
    "Retry",
    "RetryCompensation",
    "Rewind",
    "Signal",
    "SkipCompensation",
]

_Force = Annotated[Flag, Field(description="Even past completion, a pivot, or a fork's basis.")]
_Repeat = Annotated[Names, Field(description="Accept that this step's effect happens again.")]
_KEEP = ("--keep-effects", "Accept that all that stands may happen again.")
_Keep = Annotated[Choice, Spelling(opposite=_KEEP), Field(description="Only a rewind can undo.")]
_CLOSABLE = ("unresolved", "blocked", "left_standing", "open_effects")


class Cancel(Command):
    """Stop workflows, and undo what they did."""

    verb, done, events = "cancel", "cancelled", (ev.WorkflowCancelled,)
    is_repair = reaches_children = True
    statuses = tuple(sorted(set(Status) - {Status.COMPLETED, Status.CANCELLED}))

    force: _Force = False

    def decide(self, saga: WorkflowAggregate, setting: Setting) -> None:
        commands.cancel(saga, setting.transaction, setting.by, force=self.force)

    def preview(self, saga: WorkflowAggregate, setting: Setting) -> Preview:
        return Preview(commands.stakes_of_cancel(saga, setting.transaction))


class Retry(Command):
    """Resume failed workflows at the step that failed."""

    verb, done, events = "retry", "retried", (ev.WorkflowRetried,)
    is_repair = reaches_children = True
    statuses = (Status.FAILED,)

    compensate: _Keep = None
    repeat: _Repeat = None

    def decide(self, saga: WorkflowAggregate, setting: Setting) -> None:
        commands.retry(saga, setting.transaction, setting.by, self._consent())

    def preview(self, saga: WorkflowAggregate, setting: Setting) -> Preview:
        return Preview(commands.check_retry(saga, setting.transaction, self._consent()))

    def _consent(self) -> Consent:
        if self.compensate:
            raise InvalidArgument("a retry undoes nothing; rewind with compensate=True instead")
        return Consent(self.compensate is False, tuple(self.repeat or ()))


class Pause(Command):
    """Start no new steps. Results, signals and undos go on."""

    verb, done, events = "pause", "paused", (ev.WorkflowPaused,)
    statuses = Cancel.statuses

    def decide(self, saga: WorkflowAggregate, setting: Setting) -> None:
        commands.pause(saga, setting.transaction, setting.by)


class Resume(Command):
    """Let a paused workflow go on."""

    verb, done, events = "resume", "resumed", (ev.WorkflowResumed,)
    statuses = Cancel.statuses

    def decide(self, saga: WorkflowAggregate, setting: Setting) -> None:
        commands.resume(saga, setting.transaction, setting.by)


class RetryCompensation(Command):
    """Give a blocked undo fresh attempts."""

    verb, done, events = "retry-compensation", "retried the undo of", (ev.CompensationRetried,)

    def decide(self, saga: WorkflowAggregate, setting: Setting) -> None:
        resolving.retry_compensation(saga, setting.transaction, setting.by)


class SkipCompensation(Command):
    """Give up on what an unwinding waits for: a failed undo, or a hung step."""

    verb, done, events = "skip-compensation", "skipped what held up", (ev.CompensationSkipped,)
    reaches_children = True

    def decide(self, saga: WorkflowAggregate, setting: Setting) -> None:
        resolving.skip_compensation(saga, setting.transaction, setting.by)


def _signal_name(name: Any, _: str) -> str:
    return check_name(name, "a signal's name", InvalidArgument)


def _send(saga: WorkflowAggregate, setting: Setting, name: str, payload: Any) -> None:
    encoded = encode_payload(saga.run, name, payload, setting.registry)
    signals.send(saga, setting.transaction, setting.by, name, encoded)


class Signal(Command):
    """Send a signal. It is kept until a wait takes it."""

    verb, done, events = "signal", "signalled", (ev.SignalReceived,)
    statuses = Cancel.statuses

    name: Annotated[str, checked(_signal_name), Spelling("NAME")] = Field(
        description="The signal's name."
    )
    payload: Annotated[Any, Spelling("PAYLOAD")] = Field(
        default=None, description="What the wait receives."
    )

    def decide(self, saga: WorkflowAggregate, setting: Setting) -> None:
        _send(saga, setting, self.name, self.payload)

    def key_scope(self) -> str:
        return self.name

    def batch_target(self) -> str:
        return ascii((self.name, steady(self.payload)))


class Decision(Command):
    """An answer to a `wait_for_approval`. `actor` is recorded as who decided."""

    events = (ev.SignalReceived,)
    statuses = Cancel.statuses
    approved: ClassVar[bool]

    actor: Annotated[Text, Spelling(required=True)] = Field(
        default=None, description="Who decides."
    )
    name: Annotated[SkipValidation[str | None], Spelling("NAME")] = Field(
        default=None, description="The approval's signal, if the workflow has several."
    )

    def decide(self, saga: WorkflowAggregate, setting: Setting) -> None:
        name = signals.approval_named(saga.run, setting.transaction, self.name)
        _send(saga, setting, name, {"approved": self.approved})

    def key_scope(self) -> str:
        return self.name or ""

    def batch_target(self) -> str:
        return ascii(self.name)


class Approve(Decision):
    """Answer a wait for approval with yes."""

    verb, done, approved = "approve", "approved", True


class Reject(Decision):
    """Answer a wait for approval with no."""

    verb, done, approved = "reject", "rejected", False


def _outcome(value: object, what: str) -> object:
    if value is not None and value not in (known := get_args(ev.Resolution)):
        raise InvalidArgument(f"{what} must be one of {', '.join(known)}, not {value!r:.80}")
    return value


class Resolve(Command):
    """Say what became of an effect, or dismiss a signal."""

    verb, done = "resolve", "resolved an effect of"
    events = (ev.EffectResolved, ev.ResolvedInChild, ev.SignalDismissed)
    is_repair = True

    key: Annotated[str | None, Spelling("KEY")] = Field(
        default=None, description="The effect's key, as `effects` shows it."
    )
    effect: Annotated[str | None, checked(optional_name)] = Field(
        default=None, description="With filters: only this step's effects."
    )
    outcome: Annotated[str | None, checked(_outcome)] = Field(
        default=None, description="What you found: absent, happened, or reversed by hand."
    )
    result: Any = Field(
        default=None, description="If it happened: what the step would have returned."
    )
    _kinds: tuple[str, ...] = PrivateAttr(default=())
    """In bulk, the kinds of effect that the filters ask for."""

    def decide(self, saga: WorkflowAggregate, setting: Setting) -> None:
        transaction = setting.transaction
        if self.result is not None and self.outcome != "happened":
            raise InvalidArgument('result= goes with outcome="happened"')
        if self.key and resolving.dismiss(saga, transaction, setting.by, self.key):
            return
        for owner, effect in self._effects(saga, transaction):
            finding = finding_for(owner.run, effect, self.outcome, self.result, setting.registry)
            resolving.resolve_in_family(saga, owner, transaction, setting.by, effect, finding)

    def _effects(
        self, saga: WorkflowAggregate, transaction: Transaction
    ) -> list[tuple[WorkflowAggregate, Effect]]:
        if self._kinds:
            return [(saga, each) for each in _effects_to_close(saga.run, self._kinds, self.effect)]
        if self.effect is not None:
            raise InvalidArgument("resolve takes effect= (--effect) only with filters")
        if self.key is None:
            raise InvalidArgument("give the effect's key as well; `sagafold effects ID` shows them")
        return [resolving.locate(saga, transaction, self.key, self.outcome)]

    def batch_target(self) -> str:
        return ascii((self.effect, self.outcome) if self.outcome else self.effect)

    def in_bulk(self, selection: Selection) -> tuple[Self, Selection]:
        if self.key is not None:
            raise InvalidArgument("a key goes only with a command on one workflow's id")
        if self.outcome == "happened":
            raise InvalidArgument("each effect that happened has its own result; resolve it by key")
        _, selection = super().in_bulk(selection)
        flags, command = dict(selection.criteria.flags), self.model_copy()
        command._kinds = tuple(kind for kind in _CLOSABLE if flags.get(kind)) or ("unresolved",)
        if selection.ids is None:
            implied = tuple(({command._kinds[0]: True} | flags).items())
            selection = replace(selection, criteria=replace(selection.criteria, flags=implied))
        return command, selection


def _effects_to_close(run: Run, kinds: tuple[str, ...], step: str | None) -> list[Effect]:
    ledger = run.ledger
    numbers = [n for n, reason in ledger.open.items() if reason in kinds or "open_effects" in kinds]
    numbers += ledger.left_standing if "left_standing" in kinds else ()
    return [ledger[n] for n in dict.fromkeys(numbers) if step in (None, ledger[n].site.name)]


class GoingBack(Command):
    """A command that restores the state just after a step."""

    to_step: Annotated[SkipValidation[int | str | None], Spelling("STEP")] = Field(
        default=None, description='A step\'s name, its number from 0, or "start".'
    )
    position: Number = Field(
        default=None, description="In place of a step: a completion's position in the timeline."
    )
    before: SkipValidation[str | None] = Field(
        default=None, description="In place of a step: go back to just before this one."
    )
    result: Any = Field(
        default=None, description="For a function: what the step is to have returned."
    )
    patch: SkipValidation[Mapping[str, Any] | BaseModel | None] = Field(
        default=None, description="Keys to correct in the restored state."
    )
    upgrade: Flag = Field(
        default=False, description="Move to the newest definition. It needs the workflow's code."
    )
    repeat: _Repeat = None

    def request(self, run: Run, registry: Registry, **choices: Any) -> rewind.Rewind:
        upgrade = None
        if self.upgrade:
            newest = registry.newest(run.plan.name)
            if newest is None:
                raise CommandRefused(
                    f"an upgrade needs the newest definition of {run.plan.name!r}, which this "
                    "engine does not have; register it (--app)"
                )
            upgrade = newest.plan
        aim = self.to_step, self.position, self.before
        target = rewind.find_target(run, *aim, upgrade=upgrade, forks=isinstance(self, Fork))
        patch, result = self._patch(run, target, registry), None
        if self.result is not None or (target.call and "result" in self.model_fields_set):
            step = run.history.marks[target.mark].step
            result = (
                call_result(run, run.plan.steps[step], self.result, registry) if target.call else ""
            )
        target = structs.replace(target, patch=patch, result=result)
        return rewind.Rewind(target, repeat=tuple(self.repeat or ()), **choices)

    def _patch(self, run: Run, target: Target, registry: Registry) -> State:
        plan = target.upgrade or run.plan
        model, function = registry.model(plan), registry.function(plan)
        if self.patch is None and not (target.upgrade and model):
            return {}
        state, given = run.history.state_at(target.mark), {} if self.patch is None else self.patch
        if function:
            return changed(state, function.input_from(given, run.limits, whole=False))
        if plan.body and isinstance(given, Mapping):
            what = "the patch"
            return changed(state, {k: write_by_type(v, what, run.limits) for k, v in given.items()})
        return changed(state, models.encode_patch(model, state, given, run.limits))


class Rewind(GoingBack):
    """Go back to just after a step, and run on. With filters, give only STEP."""

    verb, done, events = "rewind", "rewound", (ev.WorkflowRewound,)
    is_repair = reaches_children = True

    compensate: Annotated[Choice, Spelling(opposite=_KEEP)] = Field(
        default=None, description="Undo what is abandoned before going on."
    )
    replay_signals: Flag = Field(
        default=False, description="Deliver again the signals that were consumed after the step."
    )
    force: _Force = False

    def decide(self, saga: WorkflowAggregate, setting: Setting) -> None:
        rewind.rewind_to(saga, setting.transaction, setting.by, self._rewind(saga, setting))

    def preview(self, saga: WorkflowAggregate, setting: Setting) -> Preview:
        request = self._rewind(saga, setting)
        stakes = rewind.check_rewind(saga, setting.transaction, request)
        return Preview(stakes, plan_of(saga, request, request.undoes(saga.run), stakes))

    def _rewind(self, saga: WorkflowAggregate, setting: Setting) -> rewind.Rewind:
        choices = {"force": self.force, "replay_signals": self.replay_signals}
        return self.request(saga.run, setting.registry, compensate=self.compensate, **choices)

    def batch_target(self) -> str:
        return self._batch_target_with(steady(self.patch or None))

    def batch_target_in_format_1(self) -> str | None:
        return self._batch_target_with(self.patch) if self.patch else None

    def _batch_target_with(self, patch: Any) -> str:
        has_more = self.before is not None or "result" in self.model_fields_set
        more = (self.before, steady(self.result)) if has_more else ()
        return ascii((self.to_step, patch, self.upgrade, *more))

    def in_bulk(self, selection: Selection) -> tuple[Self, Selection]:
        if (self.to_step, self.position, self.before) == (None, None, None):
            raise InvalidArgument('give the step to go back to: its name, its number or "start"')
        return super().in_bulk(selection)


class Fork(GoingBack):
    """Start a new workflow from the state just after a step. The original goes on as it was."""

    verb, done, events = "fork", "forked", (ev.WorkflowStarted,)

    compensate: _Keep = None

    def preview(self, saga: WorkflowAggregate, setting: Setting) -> Preview:
        request = self.request(saga.run, setting.registry, compensate=self.compensate)
        stakes = rewind.check_fork(saga, setting.transaction, request)
        return Preview(stakes, plan_of(saga, request, self.compensate, stakes))

    def apply(self, saga: WorkflowAggregate, setting: Setting) -> WorkflowAggregate:
        """A run that is only for inspection can be forked, and a repeat finds the first fork."""
        key, transaction = self.idempotency_key, setting.transaction
        new_id: UUID = uuid5(saga.id, f"fork/{key}") if key else setting.new_id()
        if not (key and transaction.load(str(new_id))):
            self.require_version(saga.run)
            request = self.request(saga.run, setting.registry, compensate=self.compensate)
            rewind.fork(saga, transaction, setting.by, request, new_id)
        forked = transaction.load(str(new_id))
        assert forked
        return forked

    def in_bulk(self, selection: Selection) -> tuple[Self, Selection]:
        raise InvalidArgument("a fork is made of one workflow at a time")
