"""What a run does while others are ahead of it in the line for its exclusive key."""

from sagafold.domain import events as ev
from sagafold.domain.decide.unwinding import undoes_a_child
from sagafold.domain.ports import Transaction
from sagafold.domain.run import Run
from sagafold.domain.turn import Turn
from sagafold.domain.work import Work


def while_in_line(works: list[Work]) -> list[Work]:
    """Only what runs no handler anywhere, so that a cancel of an unstarted run ends at once."""
    return [*(work for work in works if work.by_anyone and not undoes_a_child(work)), _TAKE_KEY]


def exclusive_key_of(run: Run, tx: Transaction) -> str | None:
    """A child has that of its family."""
    while run.origin.parent and (parent := tx.read(run.origin.parent)):
        run = parent
    return run.origin.exclusive


def join_line_if_alone(turn: Turn) -> None:
    """A late result or a person can give a child more to undo when its family has finished."""
    run, tx = turn.run, turn.tx
    is_due = run.unwinding == "running" and run.blocked is None
    if not (is_due and run.origin.parent) or any(each.running for each in run.executions.values()):
        return
    if (key := exclusive_key_of(run, tx)) is None:
        return
    member = turn.saga
    # Behind an ancestor that is in line it could wait for ever, since that may wait for it.
    while member.run.place is None or member.run.place.state == "left":
        parent_id = member.run.origin.parent
        if not (parent_id and (parent := tx.load(parent_id))):
            turn.emit(ev.ExclusiveKeyWanted(exclusive=key))
            return
        member = parent


def _take_key(turn: Turn) -> None:
    run = turn.run
    assert run.place
    if turn.tx.first_in_line(run) == (run.id, run.place.joined):
        turn.emit(ev.ExclusiveKeyTaken())


_TAKE_KEY = Work(_take_key, kind="line", watches=True)
