"""Keeping a body in step with its run.

The body is given the recorded outcomes one at a time, in the order recorded, so that a replay makes
the same calls in the same order. What it asks for beyond those is what the run does next.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

from sagafold.domain.definition.compile import Definition
from sagafold.domain.definition.plan import RESULT
from sagafold.domain.effects.keys import digest
from sagafold.domain.errors import CodeMismatch, DefinitionError, PermanentError, StateError
from sagafold.domain.programs.body import Ending, GivingUp, Wanted
from sagafold.domain.programs.calls import CallProgress, Failure, Record
from sagafold.domain.run import Run
from sagafold.domain.state import State, unpack
from sagafold.functions import mistakes
from sagafold.functions.coroutines import Coroutines
from sagafold.functions.failures import Causes, exception_for
from sagafold.functions.forms import Form
from sagafold.functions.parameters import Parameters
from sagafold.functions.requests import Call, Request, Undo
from sagafold.functions.restarting import Restarting
from sagafold.functions.scope import BodyScope
from sagafold.functions.tasks import Fan, Task


class Driver:
    """It is the domain's `Body`."""

    def __init__(
        self,
        workflow: Definition,
        function: Callable[..., Any],
        parameters: Parameters,
        note_child: Callable[[Definition], None],
    ) -> None:
        self.definition, self._function, self._parameters = workflow, function, parameters
        self.source, self._note_child = workflow.function, note_child
        self._reset()

    def _reset(self) -> None:
        self.wanted: OrderedDict[str, Wanted | GivingUp] = OrderedDict()
        self.ending: Ending | None = None
        self.replayed = 0
        self._scope, self._causes = BodyScope(), Causes()
        self._coroutines: Coroutines | None = None
        self._waiting: dict[str, tuple[Task, Call | None, Any]] = {}
        """By slot: the task, its call, and for a block what the task then goes on with."""
        self._delivered: list[tuple[str, str | None, Failure | None]] = []
        self._discarded: set[str] = set()

    @property
    def drawn(self) -> dict[str, bytes]:
        return self._scope.drawn

    @property
    def published(self) -> State:
        return self._scope.published

    def catch_up(self, run: Run, now: int) -> None:
        progress = run.progress
        assert isinstance(progress, CallProgress)
        if self._coroutines and not self._is_in_step_with(run, progress):
            self.close()
        scope = self._scope
        scope.run, scope.progress, scope.now = run, progress, now
        self._epoch: tuple[int, int] = run.round, progress.epoch
        self._forget_recorded()
        if self._coroutines and len(self._delivered) == len(progress.ended):
            return
        try:
            coroutines = self._coroutines or self._begin(run, progress)
            while len(self._delivered) < len(progress.ended):
                self._deliver(coroutines, progress.calls[progress.ended[len(self._delivered)]])
            for slot in list(scope.unclaimed):
                coroutines.reach(slot)
            if scope.unclaimed:
                raise self._divergence(next(iter(scope.unclaimed)))
        except DefinitionError as error:
            self.close()
            raise CodeMismatch(str(error)) from error
        except BaseException:
            self.close()
            raise

    def _is_in_step_with(self, run: Run, progress: CallProgress) -> bool:
        """A run that has been loaded again may have gone another way than the one in memory."""
        if (run.round, progress.epoch) != self._epoch:
            return False
        if run is self._scope.run:
            return True
        ended = [progress.calls[slot] for slot in progress.ended[: len(self._delivered)]]
        earlier = self._scope.progress.calls
        same = [(call.slot, call.result, call.failure) for call in ended] == self._delivered
        if not (same and progress.calls.keys() <= earlier.keys()):
            return False
        # What was asked for and never committed must be asked for again.
        return earlier.keys() <= progress.calls.keys() | self.wanted.keys() | self.drawn.keys()

    def _forget_recorded(self) -> None:
        scope, calls = self._scope, self._scope.progress.calls
        while self.wanted and (slot := next(iter(self.wanted))) in calls:
            del self.wanted[slot]
        if scope.drawn:
            scope.drawn = {slot: text for slot, text in scope.drawn.items() if slot not in calls}

    def _begin(self, run: Run, progress: CallProgress) -> Coroutines:
        calls, parameters = progress.calls.values(), self._parameters
        self.replayed = len(calls)
        self._scope.unclaimed = {call.slot: None for call in calls if call.kind != "value"}
        if not calls:
            parameters.require_known(progress.patched, CodeMismatch)
        given = parameters.read(run.history.input, partial(self._read, ""))
        body = self._function(*given.positional, **given.named)
        self._coroutines = coroutines = Coroutines(body, self._scope, self._causes, self)
        coroutines.resume(coroutines.root, None, None)
        return coroutines

    def close(self) -> None:
        """End every coroutine. Another `catch_up` replays the body from its start."""
        if self._coroutines:
            self._coroutines.close(self._coroutines.root)
        self._reset()

    def has_turn(self, slot: str) -> bool:
        return slot in self._waiting and self._waiting[slot][0].has_turn

    def gives(self, slot: str, arguments: State) -> bool:
        call = self._waiting[slot][1]
        try:
            return call is not None and not call.differences(arguments, ())
        except CodeMismatch:
            return False  # Today's annotations cannot read them.

    def accepts(self, slot: str, payload: bytes) -> bool:
        call = self._waiting[slot][1] if slot in self._waiting else None
        return call is not None and call.accepts(payload)

    # Giving outcomes

    def _deliver(self, coroutines: Coroutines, record: Record) -> None:
        slot = record.slot
        self._delivered.append((slot, record.result, record.failure))
        if slot in self._discarded:
            return
        if slot not in self._waiting:
            coroutines.reach(slot)
        if slot not in self._waiting:
            raise self._divergence(slot)
        task, call, value = self._waiting.pop(slot)
        task.slot, error = "", None
        if call and record.failure:
            error = exception_for(self._scope.run.plan.steps[record.step], slot, record.failure)
            self._causes.of(error).append(slot)
            self._scope.failures += 1
        elif call:
            text = self._scope.run.history.expand(unpack(record.result or "")).get(RESULT, b"null")
            value = self._read(task.path, call.form, text, f"the result of {slot}")
        coroutines.resume(task, value, error)

    def _read(self, path: str, form: Form, text: bytes, what: str) -> Any:
        """A default that today's model draws for a stored value is recorded, as `now()` is."""
        value, scope = form.read(text, what), self._scope
        if not form.draws_for(value, text):
            return value
        try:
            fresh = form.write(value, what, scope.run.limits)
        except StateError as error:
            raise CodeMismatch(str(error)) from error
        slot = f"{path}defaults({digest(what.encode() + text)})"
        return value if fresh == text else self._read(path, form, scope.draw(slot, fresh), what)

    def _divergence(self, recorded: str) -> CodeMismatch:
        calls = [(slot, self._waiting[slot][1]) for slot in list(self.wanted)[:3]]
        asked = [f"{slot} ({call.place})" if call else slot for slot, call in calls]
        return CodeMismatch(mistakes.diverged(recorded, asked, self.ending is not None))

    # Taking requests, as the listener of the coroutines

    def take(self, task: Task, request: Request) -> None:
        if isinstance(request, Call):
            self._take_call(task, request)
        elif isinstance(request, Undo):
            self._causes.of(request.error).append(request.slot)
            self._give_up(task, GivingUp(request.slot, task.calls[request.since :]), None)
        elif isinstance(request, Restarting):
            self._take_restart(task, request)

    def _take_call(self, task: Task, call: Call) -> None:
        slot, child, scope = task.next_slot(call.name), call.child, self._scope
        try:
            wanted = call.wanted(slot, self.definition, scope.run.limits, scope.now)
            if child:
                self._note_child(self.source.as_child(child))
        except (StateError, DefinitionError) as error:
            raise CodeMismatch(f"{call.place}: {error}{scope.hint()}") from error
        if (call.is_pivot or (child and child.definition.plan.has_pivot)) and task.is_racing:
            raise CodeMismatch(
                f"{call.place}: the parts of first() that lose are undone, but {call.name} has a "
                "point of no return; move it after the first()"
            )
        if record := scope.progress.calls.get(slot):
            self._require_same(call, wanted, record)
            scope.unclaimed.pop(slot, None)
        else:
            self.wanted[slot] = wanted
        self._waiting[slot], task.slot = (task, call, None), slot
        task.calls.append(slot)

    def _require_same(self, call: Call, wanted: Wanted, record: Record) -> None:
        run = self._scope.run
        if record.kind != "step" or type(run.plan.steps[record.step]) is not type(wanted.step):
            raise CodeMismatch(f"{call.place}: {record.slot} was recorded as another kind of call")
        given = run.history.expand_packed(record.input)
        if wanted.text != given and (names := call.differences(unpack(given), record.defaults)):
            raise CodeMismatch(
                f"{call.place}: the body now calls {record.slot} with another {', '.join(names)} "
                "than was recorded"
            )

    def _take_restart(self, task: Task, request: Restarting) -> None:
        assert self._coroutines
        if task.has_company:
            live = ", ".join(list(self._waiting)[:3]) or "another part"
            error = f"restart() is refused while {live} is live; call it after the group"
            return self._coroutines.refuse(task, PermanentError(error))
        try:
            given = self._parameters.bind((), request.arguments)
            state, defaults = self._parameters.write(given, self._scope.run.limits)
        except (TypeError, StateError, DefinitionError) as error:
            raise CodeMismatch(f"{request.place}: {error}") from error
        self._scope.forget_the_rest()
        self.ending = Ending(restart={k: text for k, text in state.items() if k not in defaults})

    def take_losers(self, fan: Fan, tasks: list[Task], unreached: list[str], value: Any) -> None:
        lost = [slot for task in tasks for slot in task.calls] + unreached
        for slot in unreached:
            del self._scope.unclaimed[slot]
        for task in tasks:
            self._waiting.pop(task.slot, None)
            self.wanted.pop(task.slot, None)
        self._discarded.update(lost)
        fan.owner.calls += lost
        self._give_up(fan.owner, GivingUp(fan.slot, lost, lost=True), value)

    def _give_up(self, task: Task, block: GivingUp, then: Any) -> None:
        if block.slot in self._scope.progress.calls:
            self._scope.unclaimed.pop(block.slot, None)
        else:
            # It goes first, so that nothing starts beside what is to be stopped.
            self.wanted[block.slot] = block
            self.wanted.move_to_end(block.slot, last=False)
        self._waiting[block.slot], task.slot = (task, None, then), block.slot
        task.calls.append(block.slot)

    def end(self, value: Any, error: BaseException | None) -> None:
        run = self._scope.run
        if error:
            self.ending = self._causes.ending(error)
        elif not self._scope.forget_the_rest():
            what = f"the result of {run.plan.name}"
            try:
                self.ending = Ending(self._parameters.result.write(value, what, run.limits))
            except StateError as refusal:
                raise CodeMismatch(str(refusal)) from refusal
