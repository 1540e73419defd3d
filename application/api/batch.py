"""One bulk command: choosing its runs, trying it on them in memory, and committing it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple
from uuid import UUID

from sagafold.api.command import Command, Setting
from sagafold.api.parts import Parts
from sagafold.api.plans import CommandPlan, outcome_of, rehearse, standpoint_of
from sagafold.api.selection import Selection
from sagafold.domain import events as ev
from sagafold.domain import operations
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.errors import InvalidArgument, SagafoldError, StoreError, StoreUnavailable
from sagafold.domain.events import Signature
from sagafold.infrastructure.chunks import chunks
from sagafold.infrastructure.listing import Criteria, Listed, RunListing
from sagafold.infrastructure.operations import last_event, reached_by, record
from sagafold.infrastructure.read_ahead import read_relatives
from sagafold.infrastructure.transaction import Transaction
from sagafold.infrastructure.writes import Conflict
from sagafold.projections.batches import BatchReport
from sagafold.projections.timeline import Timeline
from sagafold.worker.delivery import deliver_all

OnProgress = Callable[[int, int], None]
RUNS_PER_COMMIT = 100


class _Passed(Enum):
    ALREADY = auto()
    UNMATCHED = auto()


_Finding = WorkflowAggregate | _Passed | str
"""A run to repair, or why not: a text is a refusal."""


class _Repair(NamedTuple):
    """What is kept of one run's plan. Its `rewind` would hold the whole run in memory."""

    plan: CommandPlan
    steps_to_rerun: list[str]


class _Spoiled(Exception):
    """A command was refused after it had emitted events, so its commit must start over."""


class Batch:
    """That a run was repaired is in its own history, in the very event that repaired it.

    So no crash can come between a repair and the record of it.
    """

    def __init__(self, parts: Parts, command: Command, selection: Selection) -> None:
        runs, by = parts.runs, command.signature(parts.user)
        deliver_all(runs)
        self._runs, self._listing, self._registry = runs, RunListing(runs.store), parts.registry
        self._command, self._selection = command, selection
        self._stream = self._find_stream()
        last = last_event(runs, self._stream)
        self.name = by["batch"] or operations.batch_to_join(self._stream, last, command.verb)
        self._by: Signature = {**by, "batch": self.name}
        self._chosen_at: dict[str, int] = {}
        self._planned: dict[str, _Repair] = {}

    def _find_stream(self) -> str:
        """A batch that format 1 stored stays in the stream that it has."""
        request = f"{self._command.verb} {self._selection.text}"
        if former := self._command.batch_target_in_format_1():
            stream = operations.batch_stream(f"{request} {former}")
            if last_event(self._runs, stream):
                return stream
        return operations.batch_stream(f"{request} {self._command.batch_target()}")

    def plan(self, limit: int | None) -> BatchReport:
        plan, reached = BatchReport(self._command.verb, self.name), set[str]()
        for chunk in chunks(self._candidates(plan), RUNS_PER_COMMIT):
            transaction, findings = self._runs.begin(), self._survey(chunk)
            self._read_relatives(findings, transaction)
            for run_id, finding in findings.items():
                if isinstance(finding, WorkflowAggregate):
                    if self._command.reaches_children and finding.run.origin.parent in reached:
                        plan.with_parent.append(finding.id)
                        reached.add(run_id)
                        continue
                    if len(plan.repaired) == limit:
                        plan.limited = True
                        return plan
                if finding is not _Passed.UNMATCHED:
                    self._try(run_id, finding, transaction, plan)
                    if UUID(run_id) not in plan.refused:
                        reached.add(run_id)
        return plan

    def apply(self, plan: BatchReport, progress: OnProgress | None) -> BatchReport:
        """Repair the planned runs and no others, each only if it still passes the filters."""
        report, done = BatchReport(plan.command, plan.batch, True, limited=plan.limited), 0
        report.already, report.with_parent = list(plan.already), list(plan.with_parent)
        report.refused = dict(plan.refused)
        if plan.repaired:
            selection = self._selection.text
            self._mark(
                operations.BatchStarted(command=plan.command, selection=selection, **self._by)
            )
        for chunk in chunks([str(run_id) for run_id in plan.repaired], RUNS_PER_COMMIT):
            _add(report, self._commit(chunk))
            done += len(chunk)
            if progress:
                progress(done, len(plan.repaired))
        if not plan.limited:
            self._mark(operations.BatchFinished(**self._by))
        return report

    def _mark(self, event: ev.Commanded) -> None:
        """Open or finish the batch, unless it is so already."""

        def decide(transaction: Transaction) -> None:
            last = last_event(self._runs, self._stream)
            is_open = isinstance(last, operations.BatchStarted) and last.batch == self.name
            if is_open != isinstance(event, operations.BatchStarted):
                record(self._runs, transaction, self._stream, event)

        self._runs.exclusively(decide)

    def _candidates(self, plan: BatchReport) -> list[str]:
        """Oldest first, so that a parent comes before its children."""
        if self._selection.ids is None:
            newest_first = self._listing.every(self._selection.criteria)
            return [run.id for run in newest_first if not run.inert][::-1]
        found: list[Listed] = []
        for chunk in chunks(self._selection.ids, RUNS_PER_COMMIT):
            known = self._listing.among(Criteria(), chunk)
            found += known.values()
            missing = f"there is no such workflow in {self._runs.store.description}"
            plan.refused |= {UUID(run_id): missing for run_id in chunk if run_id not in known}
        return [run.id for run in sorted(found)]

    def _survey(self, run_ids: Sequence[str]) -> dict[str, _Finding]:
        listed = self._listing.among(self._selection.criteria, run_ids)
        sagas = self._runs.take_many(listed)
        findings: dict[str, _Finding] = dict.fromkeys(run_ids, _Passed.UNMATCHED)
        for run_id in listed:
            try:
                saga = sagas.get(run_id) or self._runs.get(run_id)
                if self._is_chosen(saga):
                    findings[run_id] = saga
            except StoreUnavailable:
                raise
            except StoreError as damage:
                findings[run_id] = str(damage)
        # This is read last, so it covers every event that the loaded runs have seen.
        sound = [run_id for run_id in run_ids if not isinstance(findings[run_id], str)]
        repaired = reached_by(self._runs, self.name, self._command.events, sound)
        return findings | dict.fromkeys(repaired, _Passed.ALREADY)

    def _is_chosen(self, saga: WorkflowAggregate) -> bool:
        run, ran = saga.run, self._selection.ran
        if not self._selection.has_error(run):
            return False
        if ran and self._chosen_at.get(run.id) != run.version:
            if not ran.is_in(Timeline().extend(self._runs.events(run.id))):
                return False
            self._chosen_at[run.id] = run.version
        return True

    def _commit(self, run_ids: Sequence[str]) -> BatchReport:
        spoiled: dict[str, _Finding] = {}
        while True:
            # Loading before the deciding begins leaves workers room to write between commits.
            surveyed = self._survey(run_ids) | spoiled
            try:
                return self._runs.decide(partial(self._decide, run_ids, surveyed))
            except _Spoiled as refusal:
                spoiled[refusal.args[0]] = refusal.args[1]

    def _decide(
        self, run_ids: Sequence[str], surveyed: dict[str, _Finding], transaction: Transaction
    ) -> BatchReport:
        # They are taken out, because a conflict brings a second call, and these get changed.
        findings = {run_id: surveyed.pop(run_id) for run_id in run_ids if run_id in surveyed}
        if moved := self._moved(run_ids, findings):
            findings |= self._survey(moved)
            if self._moved(moved, findings):
                raise Conflict
        self._read_relatives(findings, transaction)
        report = BatchReport(self._command.verb, self.name)
        for run_id in run_ids:
            self._try(run_id, findings[run_id], transaction, report)
            refusal, saga = report.refused.get(UUID(run_id)), transaction.sagas.get(run_id)
            if refusal and saga and self._has_emitted(saga):
                raise _Spoiled(run_id, refusal)
        return report

    def _moved(self, run_ids: Sequence[str], findings: dict[str, _Finding]) -> list[str]:
        """Those with no finding, or that do not pass the filters at the version that was loaded."""
        listed = self._listing.among(self._selection.criteria, run_ids) if findings else {}
        versions = {run_id: run.version for run_id, run in listed.items()}

        def has_moved(run_id: str) -> bool:
            finding = findings.get(run_id)
            if isinstance(finding, WorkflowAggregate):
                return finding.version != versions.get(run_id)
            return finding is None

        return list(filter(has_moved, run_ids))

    def _read_relatives(self, findings: dict[str, _Finding], transaction: Transaction) -> None:
        runs = [found.run for found in findings.values() if isinstance(found, WorkflowAggregate)]
        transaction.read_ahead = read_relatives(self._runs.store, runs)

    def _try(
        self, run_id: str, finding: _Finding, transaction: Transaction, report: BatchReport
    ) -> None:
        """Give the command to one run in `transaction`, and put what came of it in the report."""
        if finding is _Passed.ALREADY:
            report.already.append(UUID(run_id))
            return
        if not isinstance(finding, WorkflowAggregate):
            changed = "it has changed since the plan was made, and no longer passes the filters"
            report.refused[UUID(run_id)] = finding if isinstance(finding, str) else changed
            return
        saga = transaction.sagas.setdefault(run_id, finding)
        try:
            repair = self._give(saga, finding, Setting(transaction, self._registry, self._by))
        except (InvalidArgument, StoreUnavailable):
            raise
        except SagafoldError as refusal:
            report.refused[saga.id] = str(refusal)
            return
        if self._has_emitted(saga):
            _count(report, *repair)
        else:
            report.already.append(saga.id)

    def _give(self, saga: WorkflowAggregate, found: WorkflowAggregate, setting: Setting) -> _Repair:
        if self._has_emitted(saga):  # A relative's repair has reached it.
            return _Repair(outcome_of(self._command, saga, standpoint_of(found.run)), [])
        planned = self._planned.get(saga.run.id)
        if planned and planned.plan.version == saga.version:
            self._command.apply(saga, setting)  # To describe it again would hold up the commit.
            return planned
        plan = rehearse(self._command, saga, setting)
        steps = plan.rewind.steps_to_rerun if plan.rewind else []
        planned = self._planned[saga.run.id] = _Repair(replace(plan, rewind=None), steps)
        return planned

    def _has_emitted(self, saga: WorkflowAggregate) -> bool:
        return any(isinstance(event, self._command.events) for event in saga.pending_events)


def _count(report: BatchReport, plan: CommandPlan, steps_to_rerun: list[str]) -> None:
    report.repaired.append(plan.workflow_id)
    report.standpoints[plan.before] += 1
    report.undos.update(plan.undos)
    report.left_standing.update(plan.left_standing)
    report.repeated.update(plan.repeated)
    report.steps_to_rerun.update(dict.fromkeys(steps_to_rerun, 1))
    report.resolved.update(plan.resolved)


def _add(report: BatchReport, more: BatchReport) -> None:
    report.repaired += more.repaired
    report.already += more.already
    report.refused |= more.refused
    report.standpoints += more.standpoints
    report.undos += more.undos
    report.left_standing += more.left_standing
    report.repeated += more.repeated
    report.steps_to_rerun += more.steps_to_rerun
    report.resolved += more.resolved
