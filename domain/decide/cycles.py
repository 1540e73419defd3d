"""Finding workflows that wait for each other."""

from sagafold.domain.decide.due import window
from sagafold.domain.decide.ports import Scene
from sagafold.domain.errors import StateError
from sagafold.domain.fold.run import Run


def refuse_cycle(run: Run, scene: Scene) -> None:
    if ring := _find_cycle(run, scene):
        raise StateError(f"workflows wait for each other in a cycle: {' -> '.join(ring)}")


def _find_cycle(run: Run, scene: Scene) -> list[str] | None:
    """A ring of waits through `run` that nothing outside it can end."""
    stuck = _stuck(*_waits_from(run, scene))
    if run.id not in stuck:
        return None
    came_from: dict[str, str] = {}
    frontier = [run.id]
    for waiter in frontier:
        for target in stuck[waiter]:
            if target in stuck and target not in came_from:
                came_from[target] = waiter
                frontier.append(target)
    if run.id not in came_from:
        return None  # It only waits on a ring, whose own members report it.
    ring = [run.id, came_from[run.id]]
    while ring[-1] != run.id:
        ring.append(came_from[ring[-1]])
    return ring[::-1]


def _waits_from(run: Run, scene: Scene) -> tuple[dict[str, tuple[str, ...]], dict[str, int]]:
    """Whom each reachable run waits for, and how many of those it can do without."""
    waits: dict[str, tuple[str, ...]] = {}
    spare: dict[str, int] = {}
    waiters, met = [run], {run.id}
    for waiter in waiters:
        visit = waiter.visit
        if visit is None or waiter.outcome:
            continue
        waits[waiter.id] = waiter.awaited()
        spare[waiter.id] = visit.size - visit.need - len(visit.failed)
        if waiter.step.child and len(waits[waiter.id]) >= window(waiter):
            # Its other children start only when one of these ends.
            spare[waiter.id] = min(spare[waiter.id], len(waits[waiter.id]) - 1)
        for target, phase in scene.phases(waits[waiter.id]).items():
            if phase == "settled" and spare[waiter.id] and (other := scene.read(target)):
                spare[waiter.id] -= other.outcome != "completed"
            elif phase == "waiting" and target not in met and (other := scene.read(target)):
                met.add(target)
                waiters.append(other)
    return waits, spare


def _stuck(waits: dict[str, tuple[str, ...]], spare: dict[str, int]) -> dict[str, tuple[str, ...]]:
    stuck = dict(waits)
    while free := [
        waiter
        for waiter, targets in stuck.items()
        if sum(target in stuck for target in targets) <= max(spare[waiter], 0)
    ]:
        for waiter in free:
            del stuck[waiter]
    return stuck
