"""Every construct meets every outcome and then every command. The world judges.

Each construct, outcome and command meet in one of the twelve variants in a quick run, in four in a
full run, and in all in a long one.
"""

from itertools import product

import pytest

from sagafold import DecisionRequired
from sagafold.testing import Simulation
from tests.simulation.building import Builder
from tests.simulation.judge import Violation
from tests.simulation.shapes import Node, loop
from tests.simulation.trial import Trial
from tests.simulation.world import World
from tests.support.sizes import sized

# What is given to each part, and to the whole. A plain step or a loop's body gets both.
TERMS = {
    "an undo": ({"undo": "plain"}, {}),
    "a blind undo": ({"undo": "blind", "service": "courier"}, {}),
    "no undo": ({}, {}),
    "an undo of the whole": ({}, {"undo": "plain"}),
    "a lookup": ({"undo": "plain", "lookup": True}, {}),
    "a pivot": ({}, {"pivot": True}),
}


def action(kind, name, terms):
    return Node(kind, name, **terms, options={"timeout": 1000})


def pair(terms, kind="task"):
    return [action(kind, "first", terms), action(kind, "work", terms)]


def workflow(kind, name, steps, whole):
    return Node(kind, name, steps, **whole, options={"compensate_on_failure": True})


def quorum(part, whole):
    return Node("items", "work", [action("item", "work", part)], quorum=2, **whole)


def nested(part, whole):
    inner = workflow("child", "inner", [Node("parallel", "both", pair(part, "branch"))], {})
    return workflow("child", "whole", [inner], whole)


# Each with which of the executions of "work" meets the outcome, so that the whole is half done.
CONSTRUCTS = {
    "step": (0, lambda part, whole: action("task", "work", part | whole)),
    "group": (0, lambda part, whole: Node("parallel", "whole", pair(part, "branch"), **whole)),
    "items": (
        1,
        lambda part, whole: Node("items", "work", [action("item", "work", part)], **whole),
    ),
    "quorum": (1, quorum),
    "child": (0, lambda part, whole: workflow("child", "whole", pair(part), whole)),
    "children": (1, lambda part, whole: workflow("children", "whole", pair(part), whole)),
    "loop": (
        1,
        lambda part, whole: loop("whole", [action("task", "work", part | whole)], passes=2),
    ),
    "nested": (0, nested),
}

# The fault of that execution, and those of other handlers, by their labels.
OUTCOMES = {
    "succeeds": (None, {}),
    "is followed by a failure": (None, {"last": "declines"}),
    "is declined": ("declines", {}),
    "is in doubt and happened": ("loses the reply", {}),
    "is in doubt and did not happen": ("is down", {}),
    "is under way": ("hangs", {}),
    "has timed out, and will land late": ("times out", {}),
    "cannot be undone": (None, {"last": "declines", "undo work": "is down"}),
}


def resolving(outcomes):
    def resolve_all(trial):
        for entry in trial.sim.engine.list_effects():
            [run] = [run for run in trial.runs() if run.workflow_id == entry.workflow_id]
            true = trial.operator.true_outcomes(entry)
            trial.operator.resolve(run, entry, next(each for each in outcomes if each in true))

    return resolve_all


def giving(verb, *arguments, accepts=False, **options):
    def give(trial):
        root = trial.runs()[0]
        command = trial.operator.give(verb, root, *arguments, **options)
        if accepts and isinstance(command.refusal, DecisionRequired):
            trial.operator.decide(command, root, *arguments)

    return give


RETRY, AGAIN = giving("retry"), giving("rewind", "start", compensate=True, force=True)
COMMANDS = {
    "cancel": [giving("cancel")],
    "retry": [RETRY],
    "retry, accepting repeats": [giving("retry", accepts=True)],
    "rewind": [giving("rewind", "before")],
    "rewind, undoing": [AGAIN],
    "rewind, keeping": [giving("rewind", "before", compensate=False, force=True)],
    "rewind, accepting repeats": [giving("rewind", "start", accepts=True, force=True)],
    "rewind in bulk": [giving("rewind", "start", bulk=True, compensate=True, repeat=["work"])],
    "fork": [giving("fork", "before")],
    "skip and go again": [giving("skip"), RETRY, AGAIN],
    "resolve and go again": [resolving([None]), RETRY, AGAIN],
    "tell the truth and go again": [
        resolving(["happened", "absent", "reversed", None]),
        RETRY,
        AGAIN,
    ],
}


def play(trial, nth, outcome, commands):
    fault, others = outcome
    keys = {}

    def is_chosen(attempt):
        is_work = attempt.step == "work" and attempt.kind != "undo"
        return is_work and keys.setdefault(attempt.key, len(keys)) == nth

    def fault_of(attempt):
        label = f"undo {attempt.step}" if attempt.kind == "undo" else attempt.step
        return fault if is_chosen(attempt) else others.get(label)

    hangs = is_chosen if fault in ("hangs", "times out") else lambda attempt: False
    trial.come_to_rest(fault_of, hangs, repairs=False)
    if fault == "times out":
        trial.sim.advance(1001)
        trial.come_to_rest(fault_of, hangs, repairs=False)
    for command in commands:
        command(trial)
        trial.come_to_rest(hangs=hangs, repairs=False)
    trial.judge(trial.come_to_rest())
    trial.judge(trial.cancel_all())


VARIANTS = list(product(TERMS, ["unwinds", "keeps its ledger"]))
STRIDE, ROW_STRIDE = sized(12, 3, 1), sized(4, 1)
"""A sample takes diagonals of outcomes by commands. A quick one takes every fourth row of those."""


@pytest.mark.parametrize(("terms", "on_failure"), VARIANTS)
@pytest.mark.parametrize("construct", CONSTRUCTS)
def test_no_effect_is_forgotten_or_repeated_unasked(construct, terms, on_failure):
    (nth, make), world, failures = CONSTRUCTS[construct], World(), {}
    steps = [action("task", "before", {"undo": "plain"}), make(*TERMS[terms])]
    steps.append(Node("task", "last", nature="undeclared"))
    root = Node("root", "order", steps, options={"compensate_on_failure": on_failure == "unwinds"})
    for node in root.walk():
        node.options["max_attempts"] = 1
    program, turn = Builder(root, world), VARIANTS.index((terms, on_failure))
    shift = list(CONSTRUCTS).index(construct) + turn // 2
    with Simulation([program.workflow(None)]) as sim:
        for (row, outcome), (column, command) in product(enumerate(OUTCOMES), enumerate(COMMANDS)):
            if (row + column + turn) % STRIDE or (row + shift) % ROW_STRIDE:
                continue
            sim.reset(0)
            world.reset()
            sim.dispatch("order", program.input())
            trial = Trial(sim, root, world)
            try:
                play(trial, nth, OUTCOMES[outcome], COMMANDS[command])
            except Violation as violation:
                failures[outcome, command] = "\n".join([str(violation), *trial.story])
            assert len(world.calls) > 1
    assert not failures, "\n".join([*map(str, failures), *list(failures.values())[:1]])
