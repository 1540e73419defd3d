"""One seed: a random definition, a random stretch of trouble, calm, and a full unwinding."""

import logging
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from random import Random
from uuid import UUID

from sagafold.testing import Simulation, random_saga
from sagafold.worker.logs import logger
from tests.simulation import invariants
from tests.simulation.history_checks import Violation
from tests.simulation.troubles import Troubles

SEEDS_PER_DEFINITION = 10
"""Building a definition and its engines costs about as much as running it."""
_MOST_ROUNDS = 20
_PAIR = (UUID(int=0xA << 124, version=4), UUID(int=0xB << 124, version=4))
_NOT_TOLD = {"originator_id", "originator_version", "hash", "at", "user", "actor", "format"}
_NOT_TOLD |= {"definition", "limits", "state"}


class Watchful(Simulation):
    healthy = False

    def skip_time(self, limit=None):
        if self.healthy and not self._orphans:
            invariants.check_nothing_is_due(self)
        return super().skip_time(limit)


def saga_for(number):
    random = Random(f"definition {number}")
    steps, depth = random.choice([(2, 1), (3, 0), (3, 1), (3, 1), (3, 2)])
    return random_saga(random, max_steps=steps, max_depth=depth, sound=random.random() < 0.5)


class Stage:
    """The definition and the engines that neighbouring seeds share."""

    def __init__(self, number):
        self.saga, random = saga_for(number), Random(f"engines {number}")
        self._paired = random.random() < 0.08
        if self._paired:
            self.saga.workflow = self.saga.workflow.wait_for_workflow("peer", name="peer")
        newer = self.saga.workflow._plan(version="2").delay(1, name="added")
        self.sim = Watchful(
            [self.saga.workflow, newer],
            workers=random.choice([2, 2, 3]),
            concurrency=random.choice([None, 1, 2]),
        )

    def play(self, seed):
        sim, world = self.sim, self.saga.world
        sim.healthy = False
        sim.reset(seed)
        world.reset()
        self.moves = moves = Troubles(sim, sim.random, self.saga.signals)
        self.audit = audit = invariants.Audit(sim, world)
        with _no_error_logged():
            self._dispatch()
            moves.work(sim.random.choice([0, 0, 1, 2, 3, 5]))
            moves.stir(sim.random.randint(3, 18))
            if sim.random.random() < 0.3:
                moves.cancel_a_root()
                moves.stir(sim.random.randint(2, 8))
            audit.check_live_state()
            moves.calm()
            if sim.random.random() < 0.5:
                self._come_to_rest()
                invariants.check_states_rest_on_what_stands(sim, world)
            self._come_to_rest(cancel=True)
        audit.check_live_state()
        audit.check_calls()
        audit.check_commands(moves.commands)
        audit.check_applied_once()
        audit.check_nothing_is_forgotten()
        audit.check_rows()
        return audit.log

    def _dispatch(self):
        """A pair compete for slots, and end by waiting for each other."""
        sim, saga = self.sim, self.saga
        delay = 5 if sim.random.random() < 0.05 else None
        for own, peer in (_PAIR, _PAIR[::-1]) if self._paired else (_PAIR,):
            sim._chosen_id = own
            sim.engine.dispatch(saga.workflow, saga.state | {"peer": peer}, delay=delay)

    def _come_to_rest(self, *, cancel=False):
        """The operator does only what a run says that it needs."""
        sim, engine = self.sim, self.sim.engine
        if not sim.healthy:
            sim.advance(sim._options["lease_seconds"])  # After an outage, workers wait to reap.
            sim.healthy = True
        for round_number in range(_MOST_ROUNDS):
            needs = [
                (command, run.id) for run in sim.runs() if (command := self._need(run, cancel))
            ]
            if round_number and not needs:
                break
            for command, run_id in needs[:1] if not cancel else needs:
                if command == "cancel":
                    engine.cancel_workflow(run_id, force=True)
                elif command == "resume":
                    engine.resume_workflow(run_id)
                elif engine.workflow_status(run_id).compensation == "blocked":
                    engine.retry_compensation(run_id)
            self.moves.finish()
        invariants.check_at_rest(sim)

    @staticmethod
    def _need(run, cancel):
        if cancel and not run.parent and not (run.unwound and run.outcome == "cancelled"):
            return "cancel"
        if run.blocked is not None:
            return "retry"
        return "resume" if run.paused else None

    def tell(self):
        """The last schedule, for a person."""
        lines = [repr(self.saga), *self.moves.story]
        for event in self.sim.log():
            fields = {k: v for k, v in event.fields().items() if k not in _NOT_TOLD}
            place = f"{str(event.originator_id)[:8]} {event.originator_version:3}"
            lines.append(f"{place} {event.NAME} {fields!s:.200}")
        return "\n".join(lines)


@contextmanager
def _no_error_logged():
    errors, level = BufferingHandler(10_000), logger.level
    logger.setLevel(logging.ERROR)
    logger.addHandler(errors)
    try:
        yield
    finally:
        logger.removeHandler(errors)
        logger.setLevel(level)
    for record in errors.buffer:
        raise Violation("internal error", record.getMessage())


def stages(seeds):
    """Each seed, with the stage to play it on."""
    stage = number = None
    try:
        for seed in seeds:
            if seed // SEEDS_PER_DEFINITION != number:
                if stage:
                    stage.sim.close()
                number = seed // SEEDS_PER_DEFINITION
                stage = Stage(number)
            yield seed, stage
    finally:
        if stage:
            stage.sim.close()
