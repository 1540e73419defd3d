"""A fake outside world that objects to wrong undos, and random workflows that act on it."""

from collections import Counter
from dataclasses import dataclass, field

from hypothesis import strategies as st

from sagafold import PermanentError, Step, Workflow, context

TIMEOUT = 100
KINDS = ["then"] * 3 + ["parallel", "for_each"] * 2 + ["delay", "signal", "workflow"]


@dataclass
class Thing:
    """What one execution made."""

    run: str
    name: str
    snapshot: dict | None = None
    """What the undo of a step outside a group must be given."""
    undone_by: set = field(default_factory=set)


class World:
    """Like a good API, it applies each idempotency key once. `outcome` scripts the next call."""

    def __init__(self):
        self.things = {}
        self.attempts = Counter()
        self.outcome = "ok"
        self.objections = []
        self.cancel_hooks = set()

    def require(self, condition, objection):
        if not condition:  # Raising here would only fail an attempt.
            self.objections.append(objection)

    def step(self, name, *, alone=False):
        def act(state, *item):
            now = context()
            self.attempts[now.idempotency_key] += 1
            if self.outcome == "refuse":
                raise PermanentError("refused")
            if self.outcome != "error":
                thing = self.things.setdefault(
                    now.idempotency_key, Thing(str(now.workflow_id), name)
                )
                if alone:
                    thing.snapshot = state | {name: now.idempotency_key, "last": name}
                self.require(thing.name == name, f"{name} ran under the key of {thing.name}")
            if self.outcome != "ok":
                raise ConnectionError("no reply")
            return now.idempotency_key if item else {name: now.idempotency_key, "last": name}

        return act

    def undo(self, name, *, acts=True, if_uncertain=False):
        def undo(state, *item):
            now = context()
            self.require(not now.cancelled, f"the undo of {name} was told to stop")
            if self.outcome in ("refuse", "error"):
                raise PermanentError("refused") if self.outcome == "refuse" else ConnectionError()
            key = now.step_idempotency_key
            if acts and not if_uncertain:
                self.require(key in self.things, f"{name} was undone, and never done")
                given = item[1] if item else state.get(name)
                self.require(given == key, f"the undo of {name} ({key}) was given {given}")
                expected = key in self.things and self.things[key].snapshot
                self.require(state == (expected or state), f"the undo of {name} saw {state}")
            thing = self.things.get(key) if acts else self.things.setdefault(key, Thing("", name))
            if thing:
                thing.undone_by.add(now.idempotency_key)
                # A blind undo is repeated for each attempt that outlives it.
                allowed = 1 + if_uncertain * max(self.attempts[key], 1)
                self.require(len(thing.undone_by) <= allowed, f"{name} ({key}) was undone twice")
            if self.outcome != "ok":
                raise ConnectionError("no reply")

        return undo

    def on_cancel(self, state):
        self.cancel_hooks.add(context().idempotency_key)


@dataclass(frozen=True)
class StepShape:
    kind: str
    undo: str
    part_undos: tuple
    timeout: bool
    concurrency: int | None
    child: "Shape | None" = None


@dataclass(frozen=True)
class Shape:
    steps: tuple
    compensate_on_failure: bool
    on_cancel: bool
    attempts: int


def shapes(depth=2):
    undos = st.sampled_from(["undo", "undo", "none", "if_uncertain"])
    options = {
        "undo": undos,
        "part_undos": st.tuples(undos, undos),
        "timeout": st.booleans(),
        "concurrency": st.sampled_from([None, 1, 2]),
    }
    step = st.builds(StepShape, kind=st.sampled_from(KINDS), **options)
    if depth:
        nested = st.sampled_from(["child", "child", "children"])
        step |= st.builds(StepShape, nested, child=shapes(depth - 1), **options)
    steps = st.lists(step, min_size=1, max_size=2 + depth).map(tuple)
    return st.builds(Shape, steps, st.booleans(), st.booleans(), st.integers(1, 2))


def build(shape, world, name="w"):
    workflow = Workflow(name).max_attempts(shape.attempts)
    for index, step in enumerate(shape.steps):
        label = f"{name}{index}"
        workflow = _add(workflow, step, world, label)
        if step.undo != "none":
            unsure = step.undo == "if_uncertain"
            undo = world.undo(label, acts=step.kind == "then", if_uncertain=unsure)
            workflow = workflow.compensate_with(undo, if_uncertain=unsure, backoff=1)
    workflow = workflow.compensate_on_failure(shape.compensate_on_failure)
    return workflow.on_cancel(world.on_cancel) if shape.on_cancel else workflow


def _add(workflow, step, world, name):
    tries = {"backoff": 1, "timeout": TIMEOUT if step.timeout else None}

    def part_undo(label, kind):
        return None if kind == "none" else world.undo(label, if_uncertain=kind == "if_uncertain")

    match step.kind:
        case "then":
            return workflow.then(world.step(name, alone=True), name=name, **tries)
        case "parallel":
            branches = [
                Step(
                    world.step(name + side),
                    name=name + side,
                    compensate_with=part_undo(name + side, kind),
                    if_uncertain=kind == "if_uncertain",
                    **tries,
                )
                for side, kind in zip("ab", step.part_undos, strict=True)
            ]
            return workflow.parallel(branches, name=name)
        case "for_each":
            return workflow.for_each(
                "items",
                world.step(name),
                name,
                name=name,
                compensate_item=part_undo(name, step.part_undos[0]),
                if_uncertain=step.part_undos[0] == "if_uncertain",
                concurrency=step.concurrency,
                **tries,
            )
        case "child":
            return workflow.run_workflow(build(step.child, world, name + "c"), name=name)
        case "children":
            child = build(step.child, world, name + "c")
            return workflow.for_each("pair", child, name=name, concurrency=step.concurrency)
        case "delay":
            return workflow.delay(10, name=name)
        case "signal":
            return workflow.wait_for_signal("go", name=name)
    return workflow.wait_for_workflow("other", name=name)
