"""Faults and moves beyond the kit's: outages, holds, and races inside a worker's turn."""

from typing import NamedTuple

from sagafold import CommandRefused, SnapshotNotFound, StateError, StoreUnavailable
from sagafold.testing import Moves
from sagafold.testing.moves import MISHAPS

WORK = ("run", "run", "run", "run", "run", "run_effect", "skip_time", "signal", "revive")
MOODS = ((), ("fail",), ("lose_reply",), ("fail", "lose_reply", "skip_time"), ("zombie",))
STEERING = ("cancel", "cancel", "rewind", "rewind", "rewind", "pause", "fork", "hold")
REPAIRS = ("retry", "retry", "resume", "retry_compensation", "skip_compensation", "resolve")
"""They apply only to a run that is in trouble."""
RACING = ("signal", "cancel", "rewind", "pause", *REPAIRS)
FAULTS = (*MISHAPS, "zombie", "outage", "race", "lose_lease_before_commit", "kill", "time_out")


class Command(NamedTuple):
    call: str
    run: str
    reason: str
    refusal: Exception | None
    key: str | None


class Troubles(Moves):
    def __init__(self, simulation, random, signals):
        super().__init__(simulation, random, signals)
        self.commands: list[Command] = []
        self._stirring = True
        self.held: list[str] = []
        self.story: list[str] = []

    def work(self, count):
        """A head start, so that there is something to rewind to and to undo."""
        for _ in range(count):
            self._sim.poll()
            any(map(self._tell, ("run", "signal", "skip_time")))

    def stir(self, count):
        """Each schedule has its own few kinds of trouble, so that rare pairs meet often."""
        random = self._random
        faults = random.sample(FAULTS, random.randint(1, 5))
        steering = random.sample(STEERING, random.randint(1, 3))
        repairs = random.sample(REPAIRS, random.randint(1, len(REPAIRS)))
        names = [*WORK, *faults, *steering, *repairs, *random.choice(MOODS)]
        for _ in range(count):
            # A move that does not apply costs little, and would make the schedule shorter.
            any(self._tell(random.choice(names)) for _ in range(4))
            self._sim.poll()

    def cancel_a_root(self):
        root = self._some_run(lambda run: not run.parent)
        self.story.append(self._command("cancel_workflow", root, force=True))

    def calm(self):
        store, self._stirring = self._sim.store, False
        store.fault = store.before_write = None
        store.outage = range(0)
        self._revive()
        while self._release():
            pass

    def _tell(self, name):
        if done := getattr(self, f"_{name}")():
            self.story.append(done)
        return done

    def _command(self, call, run, *arguments, **options):
        if run is None:
            return None
        reason, refusal = f"command {len(self.commands)}", None
        text = f"{call} {run.plan.name} ({run.id}) {arguments} {options}"
        signed = options | {"actor": "operator", "reason": reason}
        try:
            getattr(self._sim.engine, call)(run.id, *arguments, **signed)
        except (CommandRefused, SnapshotNotFound, StateError, StoreUnavailable) as error:
            refusal = error
        self.commands.append(Command(call, run.id, reason, refusal, options.get("idempotency_key")))
        return f"{text}: {refusal}" if refusal else text

    def _send(self, run, name):
        payload, options = self._signals[name], {}
        if self._stirring and self._either():
            options = {"idempotency_key": f"delivery {self._random.randrange(2)}"}
        if "approved" in payload:
            call = "approve" if payload["approved"] else "reject"
            return self._command(call, run, name, **options)
        if self._stirring and self._random.random() < 0.2:
            payload = self._pick([{"ok": False}, {"ok": "maybe"}])
        return self._command("signal", run, name, payload, **options)

    def _hold(self):
        if self.held:
            return self._release()
        name = self._some_run().plan.name
        self.held.append(name)
        return self._change_hold(self._sim.engine.hold, name)

    def _release(self):
        return self.held and self._change_hold(self._sim.engine.release, self.held.pop())

    def _change_hold(self, change, name):
        store = self._sim.store
        fault, store.fault = store.fault, None
        change(name)
        store.fault = fault
        self._sim.advance()  # A real worker polls for holds.
        return f"{change.__name__} {name}"

    def _kill(self):
        worker = self._pick(self._sim.workers)
        self._sim.crash(worker, lapse=self._either())
        return f"kill worker {worker.id}"

    def _time_out(self):
        """Unlike `skip_time`, this leaves handlers to have their effects afterwards."""
        return self._sim.skip_time() and "skip to the next timer, under running handlers"

    def _outage(self):
        first = self._random.randrange(12)
        self._sim.store.outage = range(first, first + self._random.randint(1, 3))
        return f"fail the workers' statements {self._sim.store.outage}"

    def _race(self):
        self._sim.store.before_write = lambda _: self._tell(self._pick(RACING))
        return "give a command between a worker's next decision and its commit"

    def _lose_lease_before_commit(self):
        def freeze(worker):
            self._sim.expire_lease(worker)
            for _ in range(self._random.randrange(3)):
                self._tell("run")
            worker.stalled = False

        self._sim.store.before_write = freeze
        return "stall a worker past its lease between its next decision and its commit"
