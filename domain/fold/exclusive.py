"""A run's place in the line for its exclusive key."""

from sagafold.domain import events as ev
from sagafold.domain.run import Place, Run


def join(run: Run, key: str, version: int) -> None:
    run.place = Place(key, "waits", version, version)


def key_wanted(run: Run, event: ev.ExclusiveKeyWanted) -> None:
    join(run, event.exclusive, event.originator_version)


def review_place(run: Run, event: ev.Event) -> None:
    """A run is in line from when it has anything to do until it has finished for good."""
    place, key, version = run.place, run.origin.exclusive, event.originator_version
    if _has_finished(run):
        if place and place.state != "left":
            run.place = Place(place.key, "left", place.joined, version)
    elif key is not None and (place is None or place.state == "left"):
        join(run, key, version)


def _has_finished(run: Run) -> bool:
    """A child is in line only for its undos, since a retry of it would be its family's."""
    can_be_retried = run.outcome == "failed" and not (run.unwound or run.origin.parent)
    return bool(run.inert) or (run.is_settled and run.blocked is None and not can_be_retried)
