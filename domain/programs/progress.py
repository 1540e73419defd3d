"""How far a program has got. The fold keeps it, and tells it of each step that starts or ends."""

from collections.abc import Collection
from typing import ClassVar

from msgspec import Struct

from sagafold.domain import events as ev
from sagafold.domain.definition.plan import AnyStep, Group, Plan
from sagafold.domain.effects.effect import Site
from sagafold.domain.history import History, Mark
from sagafold.domain.programs.calls import CallProgress
from sagafold.domain.state import State


class PlanProgress(Struct, tag=True):
    """A place among the steps of a builder's plan. `CallProgress` has the same methods."""

    unchecked: ClassVar[bool] = False
    redo: ClassVar[tuple[str, ...]] = ()

    position: int = 0
    loop_check: int | None = None
    """The step that ended a pass, until the loop's condition has been tested."""
    passes: dict[int, int] = {}
    trail: list[str] = []
    """The label of each step that was completed or skipped on the current path."""
    counts: dict[str, int] = {}

    @property
    def transitions(self) -> int:
        return len(self.trail)

    @property
    def stopped_at(self) -> int:
        return self.position if self.loop_check is None else self.loop_check

    def is_finished(self, plan: Plan) -> bool:
        return self.position >= len(plan.steps) and self.loop_check is None

    def upcoming(self, plan: Plan) -> AnyStep | None:
        """The step that the run is at, whether or not it has started."""
        return plan.steps[self.position] if self.position < len(plan.steps) else None

    def site(self, plan: Plan, index: int) -> Site:
        step, label = plan.steps[index], plan.labels[index]
        slot = f"{label}#{self.counts.get(label, 0) + 1}"
        return Site("group" if isinstance(step, Group) else "step", index, step.name, slot)

    def begin(self, plan: Plan, event: ev.WorkflowStarted) -> Plan:
        self.go_past(plan, event.step, event.jump)
        return plan

    def enter(self, plan: Plan, event: ev.StepStarted, history: History) -> tuple[Plan, Site, int]:
        """The plan from now on, the work that `event` starts, and the mark of its input."""
        return plan, self.site(plan, event.step), history.head

    def leave(self, plan: Plan, site: Site, jump: int | None, changes: State, mark: int) -> State:
        """Returns what the step's result changes in the state."""
        self.pass_by(plan, site.step, jump)
        return changes

    def fail(self, site: Site, error: str, classes: tuple[str, ...], effect: int) -> bool:
        """Whether the failure ends the visit. Here it stays, for a retry to take up."""
        return False

    def earliest(self, version: int, dropped: Collection[str] | None) -> int:
        return version

    def keeps(self, slot: str, visit: int, dropped: Collection[str] | None) -> bool:
        """Going back keeps nothing that came after its target."""
        return False

    def kept_visits(self, dropped: Collection[str] | None) -> set[int]:
        return set()

    def pass_by(self, plan: Plan, index: int, jump: int | None) -> None:
        label = plan.labels[index]
        self.trail.append(label)
        self.counts[label] = self.counts.get(label, 0) + 1
        self.go_past(plan, index, jump)

    def go_past(self, plan: Plan, index: int, jump: int | None) -> None:
        steps = plan.steps
        self.position = index + 1 if jump is None else jump
        self.loop_check = index if jump is None and index >= 0 and steps[index].loop else None
        if jump is not None and self.passes:
            self.passes = {
                end: count
                for end, count in self.passes.items()
                if (loop := steps[end].loop) and loop.start <= jump <= end
            }

    def check_loop(self, plan: Plan, event: ev.LoopChecked) -> None:
        loop = plan.steps[event.step].loop
        assert loop
        self.loop_check = None
        self.passes = dict(self.passes)  # Marks share the old one.
        repeats = self.passes.pop(event.step, 0)
        if event.again:
            self.passes[event.step] = repeats + 1
            self.position = loop.start

    def mark(self, index: int, version: int, cost: float, jump: int | None) -> Mark:
        return Mark(index, version, len(self.trail), cost, jump, self.passes)

    def retry(self, waits: list[str]) -> None:
        if self.loop_check is not None:
            self.passes = self.passes | {self.loop_check: -1}  # The pass just made does not count.

    def upgrade(self, old: Plan, new: Plan, history: History) -> Plan:
        for _, mark in history.path():
            mark.jump = new.index_from(old, mark.jump)
            mark.passes = new.passes_from(old, mark.passes)
        return new

    def go_back(self, plan: Plan, target: Mark, event: ev.WorkflowRewound) -> None:
        for label in self.trail[target.transitions :]:
            self.counts[label] -= 1
        del self.trail[target.transitions :]
        self.passes = target.passes
        self.go_past(plan, target.step, target.jump)


def new_progress(plan: Plan) -> PlanProgress | CallProgress:
    """This chooses the run's program."""
    return CallProgress() if plan.body else PlanProgress()
