"""Doing what is due, until nothing more can be done in this transaction."""

from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.due import due
from sagafold.domain.decide.exclusive import join_line_if_alone
from sagafold.domain.decide.settle import settle_others, tell_family
from sagafold.domain.errors import CodeMismatch, StateError
from sagafold.domain.ports import Transaction, Worker
from sagafold.domain.programs.table import program_of
from sagafold.domain.state import pack
from sagafold.domain.steps.endings import bounded, fail_step
from sagafold.domain.turn import WorkerTurn
from sagafold.domain.work import Work


def advance(saga: WorkflowAggregate, tx: Transaction, worker: Worker) -> list[Work]:
    """Returns what is left: work for later, for another worker, or for when there is room."""
    turn, run, now = WorkerTurn(saga, tx, worker), saga.run, tx.now
    while True:
        if tx.touched:
            settle_others(turn)
        if run.amended:
            join_line_if_alone(turn)
        version = run.version
        left = turn.put_off = []
        for work in due(run):
            if work.watches and turn.exhausted == (work, version):
                continue
            if work.at > now or not worker.can(run, work):
                left.append(work)
                continue
            _perform(turn, work)
            if run.version != version or tx.touched:
                break
            if not work.watches and work.kind != "recovery":
                left.append(work)
        else:
            if run.amended:
                tell_family(turn)
                settle_others(turn)
            if run.version == version:
                return left


def _perform(turn: WorkerTurn, work: Work) -> None:
    run = turn.run
    visit = run.visits[work.visit] if work.visit else None
    try:
        if work.needs and (added := turn.code.new_defaults(run)):
            turn.emit(ev.DefaultsAdded(changes=pack(added)))
        if work.forward and work.call:
            program_of(run).confirm(turn)
        if visit is None:
            work.do(turn)
            return
        try:
            work.do(turn, visit)
        except StateError as error:
            fail_step(turn, visit, error)
    except CodeMismatch as error:
        turn.emit(ev.WorkflowStalled(cause="code", error=bounded(error), code=turn.code.id))
