"""Commands on many workflows at once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from sagafold.api.arguments import Signed, check_flag, check_options, signature
from sagafold.api.batch import Batch, OnProgress, Repair
from sagafold.api.filters import check_count, optional_name, workflow_name
from sagafold.api.listing import Listing
from sagafold.api.selection import Selecting, Selection, selection_of
from sagafold.api.steering import Steering
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide import commands, rewind
from sagafold.domain.decide.ports import Scene, Signature
from sagafold.domain.definition.builder import Workflow
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.fold.run import Run, Status
from sagafold.domain.operations import HOLDS_STREAM, change_hold, holds_in
from sagafold.infrastructure.operations import record, set_holds
from sagafold.infrastructure.transaction import Transaction
from sagafold.projections.batches import BatchReport, Hold

_UNFINISHED = tuple(sorted(set(Status) - {Status.COMPLETED, Status.CANCELLED}))
_CLOSABLE = ("unresolved", "blocked", "left_standing")


class BatchOptions(Selecting, total=False):
    actor: str | None
    reason: str | None
    batch: str | None
    """One batch never repairs a run twice. Left out, a repeated command finds its own."""
    limit: int | None
    """Repair at most this many, oldest first."""
    dry_run: bool
    """Return the plan, and change nothing."""
    confirm: Callable[[BatchReport], bool] | None
    """Is shown the plan. Unless it returns True, the call is a dry run."""
    progress: OnProgress | None
    """Is told, after each commit, how many of how many runs have been dealt with."""


class Repairing(Steering, Listing):
    def hold(self, name: str | Workflow[Any], **options: Unpack[Signed]) -> bool:
        """Start no new steps in any run of a workflow, present or future. False if it was held."""
        return self._change_hold(name, True, options)

    def release(self, name: str | Workflow[Any], **options: Unpack[Signed]) -> bool:
        """Lift a hold. False if there was none."""
        return self._change_hold(name, False, options)

    def holds(self) -> list[Hold]:
        held = holds_in(self._runs.events(HOLDS_STREAM)).values()
        return [Hold(each.workflow, each.timestamp, each.actor, each.reason) for each in held]

    def retry_workflows(self, **options: Unpack[BatchOptions]) -> BatchReport:
        """`retry_workflow` for each failed run that passes the filters."""
        repair = Repair("retry", ev.WorkflowRetried, commands.retry)
        return self._repair(repair, _among(_selection(options), (Status.FAILED,)), options)

    def cancel_workflows(
        self, *, force: bool = False, **options: Unpack[BatchOptions]
    ) -> BatchReport:
        """`cancel_workflow` for each. Completed runs must be asked for by `status` or `ids`."""
        command = partial(commands.cancel, force=check_flag(force, "force"))
        repair = Repair("cancel", ev.WorkflowCancelled, command)
        return self._repair(repair, _among(_selection(options), _UNFINISHED), options)

    def rewind_workflows(
        self,
        to_step: int | str,
        *,
        compensate: bool | None = None,
        force: bool = False,
        patch: Mapping[str, Any] | None = None,
        upgrade: bool = False,
        **options: Unpack[BatchOptions],
    ) -> BatchReport:
        """`rewind_workflow` for each run that passes the filters."""
        how = {"compensate": compensate, "force": force, "patch": patch, "upgrade": upgrade}

        def go_back(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
            rewind.rewind_to(saga, scene, by, self._rewind(saga.run, to_step, how))

        target = ascii((to_step, patch or None, bool(upgrade)))
        repair = Repair("rewind", ev.WorkflowRewound, go_back, target)
        return self._repair(repair, _selection(options), options)

    def resolve_workflows(
        self, *, effect: str | None = None, **options: Unpack[BatchOptions]
    ) -> BatchReport:
        """Close the unresolved effects of each run, or only those of the step named `effect`.

        With `blocked=True` or `left_standing=True`, those are the effects that it closes.
        """
        selection, step = _selection(options), optional_name(effect, "effect")
        flags = dict(selection.criteria.flags)
        kinds = [kind for kind in _CLOSABLE if flags.get(kind)] or ["unresolved"]
        if selection.ids is None:
            implied = tuple(({kinds[0]: True} | flags).items())
            selection = replace(selection, criteria=replace(selection.criteria, flags=implied))

        def close(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
            for key in _keys_to_close(saga.run, kinds, step):
                commands.resolve(saga, scene, by, key)

        repair = Repair("resolve", ev.EffectResolved, close, ascii(step), reaches_children=False)
        return self._repair(repair, selection, options)

    def _repair(self, repair: Repair, selection: Selection, options: BatchOptions) -> BatchReport:
        limit, confirm = options.get("limit"), options.get("confirm")
        dry_run = check_flag(options.get("dry_run", False), "dry_run")
        optional_name(options.get("batch"), "a batch's name")
        for name in ("confirm", "progress"):
            if (given := options.get(name)) is not None and not callable(given):
                raise InvalidArgument(f"{name} must be a function, not {given!r:.80}")
        batch = Batch(self._runs, repair, selection, signature(options, self.os_user))
        plan = batch.plan(None if limit is None else check_count(limit, "limit"))
        if dry_run or (confirm and confirm(plan) is not True):
            return plan
        return batch.apply(plan, options.get("progress"))

    def _change_hold(self, name: str | Workflow[Any], held: bool, options: Signed) -> bool:
        check_options(options, Signed)
        workflow, by = workflow_name(name), signature(options, self.os_user)

        def decide(transaction: Transaction) -> bool:
            past = list(self._runs.events(HOLDS_STREAM))
            if event := change_hold(past, workflow, held, by):
                record(self._runs, transaction, HOLDS_STREAM, event)
                past.append(event)
            set_holds(self._store, holds_in(past))
            return event is not None

        return self._runs.exclusively(decide)


def _selection(options: BatchOptions) -> Selection:
    check_options(options, BatchOptions)
    return selection_of(options)


def _among(selection: Selection, statuses: tuple[str, ...]) -> Selection:
    """Narrowed to the statuses that a command is for, unless the caller has named runs or any."""
    if selection.criteria.statuses or selection.ids is not None:
        return selection
    return replace(selection, criteria=replace(selection.criteria, statuses=statuses))


def _keys_to_close(run: Run, kinds: list[str], step: str | None) -> list[str]:
    blocked = run.undoing.entry if run.undoing and run.blocked is not None else None
    places = {
        "unresolved": run.ledger.unresolved,
        "blocked": [] if blocked is None else [blocked],
        "left_standing": run.ledger.left,
    }
    entries = [run.ledger.entries[place] for kind in kinds for place in places[kind]]
    return [run.key(entry.execution) for entry in entries if step in (None, entry.name)]
