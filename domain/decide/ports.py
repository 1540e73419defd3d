"""What deciding needs from outside: the time, other runs, and a worker with the user's code."""

from collections.abc import Collection
from typing import Protocol, TypedDict

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.plan import Call, StepPlan
from sagafold.domain.fold.run import Execution, Phase, Run
from sagafold.domain.state import State


class Signature(TypedDict, total=False):
    """Who gave a command, and why: the fields of `events.Commanded`."""

    actor: str | None
    reason: str | None
    key: str | None
    batch: str | None
    user: str | None


class Scene(Protocol):
    """One transaction. Whatever is emitted on the runs in it commits together or not at all."""

    @property
    def now(self) -> int: ...

    def load(self, run_id: str) -> WorkflowAggregate | None:
        """Bring a run into the transaction, which then fails if that run changes first."""

    def read(self, run_id: str) -> Run | None:
        """Look at a run that is free to change."""

    def add(self, saga: WorkflowAggregate) -> None: ...

    def phases(self, run_ids: Collection[str]) -> dict[str, Phase]:
        """The phases of those that exist. A run that rests on them is woken if they are stale."""

    def completed(self, run_ids: Collection[str]) -> set[str]:
        """Those that were stored as completed, found without reading their events."""


class Code(Protocol):
    """The user's pure functions. Each raises `StateError` if that function raises."""

    def test(self, run: Run, condition: str) -> bool: ...

    def matches(self, run: Run, step: StepPlan, payload: bytes) -> bool: ...

    def conform_payload(self, run: Run, model: str, payload: bytes) -> bytes:
        """`payload` as the wait's model would have it."""

    def reduce(self, run: Run, reducer: str, results: bytes) -> bytes: ...

    def conform(self, run: Run, changes: State) -> State:
        """`changes` as the workflow's model would have them."""

    def conform_input(self, run: Run) -> State:
        """A new run's whole state as its model would have it."""


class Crew(Protocol):
    """The worker that holds a run's lease."""

    @property
    def claim(self) -> str: ...

    @property
    def build(self) -> str | None: ...

    @property
    def code(self) -> Code: ...

    def can(self, run: Run, needs: tuple[str, ...], forward: bool) -> bool:
        """Whether it has these handlers and, for forward work, may start any."""

    def has_room(self, run: Run, call: Call, alone: bool) -> bool:
        """Whether it can run one more handler. Those marked `alone` run one at a time."""

    def launch(self, saga: WorkflowAggregate, execution: Execution) -> None:
        """Run the attempt that was just started, once the transaction has committed."""

    def is_running(self, execution: Execution) -> bool: ...
