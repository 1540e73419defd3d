"""Commands on one workflow. They only record, so they need none of the application's code."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack
from uuid import UUID, uuid5

from sagafold.api.arguments import (
    CommandOptions,
    check_flag,
    check_options,
    encode_payload,
    signature,
)
from sagafold.api.core import WorkflowId, run_id_of
from sagafold.api.reading import Reading
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide import commands, rewind, signals
from sagafold.domain.decide.due import due
from sagafold.domain.decide.ports import Scene, Signature
from sagafold.domain.errors import CommandRefused, InvalidArgument, VersionConflict
from sagafold.domain.fold.evolve import command_id
from sagafold.domain.fold.run import Run
from sagafold.domain.state import State, changed
from sagafold.projections.rewind_plan import RewindPlan, plan_of
from sagafold.projections.status import WorkflowStatus, status_of
from sagafold.worker import models

Command = Callable[[WorkflowAggregate, Scene, Signature], None]


class TargetOptions(CommandOptions, total=False):
    position: int | None
    """In place of `to_step`: the timeline position of one particular completion."""
    patch: Mapping[str, Any] | None
    """Keys to correct in the restored state."""
    upgrade: bool
    """Move to the newest definition that this engine has."""


class RewindOptions(TargetOptions, total=False):
    compensate: bool | None
    force: bool
    """Needed to cross a point of no return."""


def _check_version(run: Run, options: CommandOptions) -> None:
    expected = options.get("expected_version")
    if expected is not None and type(expected) is not int:
        raise InvalidArgument(f"expected_version must be a whole number, not {expected!r:.80}")
    if expected is not None and expected != run.version:
        raise VersionConflict(f"workflow {run.id} is at version {run.version}, not {expected!r}")


def obey(
    saga: WorkflowAggregate,
    scene: Scene,
    kind: type[ev.Commanded],
    command: Command,
    options: CommandOptions,
    user: str | None,
    signal: str = "",
) -> WorkflowAggregate:
    run, by = saga.run, signature(options, user)
    commands.require_live(run)
    if by["key"] is None or command_id(kind, by["key"], signal) not in run.commands:
        _check_version(run, options)
        command(saga, scene, by)
    return saga


class Steering(Reading):
    """Each command returns the status that it left."""

    def cancel_workflow(
        self, workflow_id: WorkflowId, *, force: bool = False, **options: Unpack[CommandOptions]
    ) -> WorkflowStatus:
        """Stop the workflow and undo what it did. A completed one needs `force`."""
        command = partial(commands.cancel, force=check_flag(force, "force"))
        return self._steer(workflow_id, ev.WorkflowCancelled, command, options)

    def retry_workflow(
        self, workflow_id: WorkflowId, **options: Unpack[CommandOptions]
    ) -> WorkflowStatus:
        """Resume a failed workflow at the step that failed, with fresh attempts."""
        return self._steer(workflow_id, ev.WorkflowRetried, commands.retry, options)

    def pause_workflow(
        self, workflow_id: WorkflowId, **options: Unpack[CommandOptions]
    ) -> WorkflowStatus:
        """Start no new steps. Results, signals and undos go on."""
        return self._steer(workflow_id, ev.WorkflowPaused, commands.pause, options)

    def resume_workflow(
        self, workflow_id: WorkflowId, **options: Unpack[CommandOptions]
    ) -> WorkflowStatus:
        return self._steer(workflow_id, ev.WorkflowResumed, commands.resume, options)

    def signal(
        self,
        workflow_id: WorkflowId,
        name: str,
        payload: Any = None,
        **options: Unpack[CommandOptions],
    ) -> WorkflowStatus:
        """Send a signal. It is kept until a wait takes it."""

        def send(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
            encoded = encode_payload(saga.run, name, payload, self._registry)
            signals.send(saga, scene, by, name, encoded)

        return self._steer(workflow_id, ev.SignalReceived, send, options, name)

    def approve(
        self, workflow_id: WorkflowId, name: str | None = None, **options: Unpack[CommandOptions]
    ) -> WorkflowStatus:
        """Answer a `wait_for_approval`. `actor` is recorded as who decided."""
        name = signals.approval_named(self._load(workflow_id).run, name)
        return self.signal(workflow_id, name, {"approved": True}, **options)

    def reject(
        self, workflow_id: WorkflowId, name: str | None = None, **options: Unpack[CommandOptions]
    ) -> WorkflowStatus:
        name = signals.approval_named(self._load(workflow_id).run, name)
        return self.signal(workflow_id, name, {"approved": False}, **options)

    def retry_compensation(
        self, workflow_id: WorkflowId, **options: Unpack[CommandOptions]
    ) -> WorkflowStatus:
        """Give a blocked undo fresh attempts."""
        command = commands.retry_compensation
        return self._steer(workflow_id, ev.CompensationRetried, command, options)

    def skip_compensation(
        self, workflow_id: WorkflowId, **options: Unpack[CommandOptions]
    ) -> WorkflowStatus:
        """Give up on what the unwinding waits for: an undo, or a hung step."""
        return self._steer(workflow_id, ev.CompensationSkipped, commands.skip_compensation, options)

    def resolve(
        self, workflow_id: WorkflowId, key: str, **options: Unpack[CommandOptions]
    ) -> WorkflowStatus:
        """Close an effect that a person has dealt with."""
        command = partial(commands.resolve, key=key)
        return self._steer(workflow_id, ev.EffectResolved, command, options)

    def rewind_workflow(
        self,
        workflow_id: WorkflowId,
        to_step: int | str | None = None,
        **options: Unpack[RewindOptions],
    ) -> WorkflowStatus:
        """Go back to just after a step, or to "start", and run on from there."""

        def go_back(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
            rewind.rewind_to(saga, scene, by, self._rewind(saga.run, to_step, options))

        return self._steer(workflow_id, ev.WorkflowRewound, go_back, options, known=RewindOptions)

    def plan_rewind(
        self,
        workflow_id: WorkflowId,
        to_step: int | str | None = None,
        **options: Unpack[RewindOptions],
    ) -> RewindPlan:
        """What `rewind_workflow` would do with these arguments. It changes nothing."""
        check_options(options, RewindOptions)
        signature(options, self.os_user)
        saga = self._load(workflow_id)
        commands.require_live(saga.run)
        _check_version(saga.run, options)
        request = self._rewind(saga.run, to_step, options)
        return plan_of(saga, request, rewind.check_rewind(saga, self._runs.begin(), request))

    def fork_workflow(
        self,
        workflow_id: WorkflowId,
        to_step: int | str | None = None,
        **options: Unpack[TargetOptions],
    ) -> UUID:
        """Start a new workflow from the state just after a step. The original is left alone."""
        check_options(options, TargetOptions)
        by, fresh_id = signature(options, self.os_user), self._new_id()

        def fork(saga: WorkflowAggregate, scene: Scene) -> UUID:
            new_id = uuid5(saga.id, f"fork/{by['key']}") if by["key"] else fresh_id
            if not (by["key"] and scene.read(str(new_id))):
                _check_version(saga.run, options)
                rewind.fork(saga.run, scene, by, self._rewind(saga.run, to_step, options), new_id)
            return new_id

        return self._runs.change(run_id_of(workflow_id), fork)

    def _steer(
        self,
        workflow_id: WorkflowId,
        kind: type[ev.Commanded],
        command: Command,
        options: CommandOptions,
        signal: str = "",
        known: Any = CommandOptions,
    ) -> WorkflowStatus:
        check_options(options, known)

        def decide(saga: WorkflowAggregate, scene: Scene) -> WorkflowAggregate:
            return obey(saga, scene, kind, command, options, self.os_user, signal)

        saga = self._runs.change(run_id_of(workflow_id), decide)
        # Reading the store again could fail, and the command has already been recorded.
        status = status_of(saga, due(saga.run), [])
        self._runs.resting.leave(saga)
        return status

    def _rewind(self, run: Run, to_step: int | str | None, options: Any) -> rewind.Rewind:
        mark = rewind.find_mark(run, to_step, options.get("position"))
        compensate, upgrade = options.get("compensate"), None
        if compensate is not None and not isinstance(compensate, bool):
            raise InvalidArgument(f"compensate must be True, False or None, not {compensate!r}")
        if check_flag(options.get("upgrade", False), "upgrade"):
            newest = self._registry.newest(run.plan.name)
            if newest is None:
                raise CommandRefused(
                    f"an upgrade needs the newest definition of {run.plan.name!r}, which this "
                    "engine does not have; register it (--app)"
                )
            upgrade = newest.plan
        patch: State = {}
        given, model = options.get("patch"), self._registry.model(upgrade or run.plan)
        if given is not None or (upgrade and model):
            state = run.history.state_at(mark)
            patch = models.encode_patch(model, state, {} if given is None else given, run.limits)
            patch = changed(state, patch)
        return rewind.Rewind(
            mark, compensate, check_flag(options.get("force", False), "force"), patch, upgrade
        )
