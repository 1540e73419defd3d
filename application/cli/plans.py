"""Showing what a command would do to one workflow."""

import shlex

from sagafold.api.plans import CommandPlan
from sagafold.cli.output import (
    coloured,
    fields_of,
    literal,
    print_fields,
    print_json,
    say,
    wants_json,
)
from sagafold.projections.rewind_plan import RewindPlan


def print_plan(plan: CommandPlan) -> None:
    if wants_json():
        print_json(plan.rewind or fields_of(plan) | {"before": plan.before._asdict()})
        return
    if plan.rewind:
        _print_rewind(plan.rewind)
    elif plan.changes or plan.decisions:
        print_fields(
            {
                "would leave": coloured(plan.status),
                "to undo": plan.undos,
                "left standing": plan.left_standing,
                "happens again": plan.repeated,
                "to close": plan.resolved,
            }
        )
    else:
        say("there is nothing to do")
    if plan.decisions:
        names = dict.fromkeys(effect.step for effect in plan.decisions)
        undo = "--compensate to undo first what has an undo, " * (plan.command == "rewind")
        repeats = shlex.join(word for name in names for word in ("--repeat", name))
        say(f"choose {undo}{repeats} to accept those, or --keep-effects to accept all")
    say("dry run: nothing was changed")


def _place(plan: RewindPlan) -> str:
    if plan.to_step is None:
        return "the start"
    if not plan.later_steps_unknown:
        return f"just after step {plan.to_step}"
    return f"just after {plan.call}" if plan.call else f"just before {plan.steps_to_rerun[0]}"


def _print_rewind(plan: RewindPlan) -> None:
    change, kept = plan.state_diff, "at stake" if plan.needs_decision else "left standing"
    print_fields(
        {
            "back to": _place(plan),
            "runs again": plan.steps_to_rerun,
            "later calls": "unknown until the body runs" if plan.later_steps_unknown else None,
            "undone first": [effect.step for effect in plan.undone],
            kept: [effect.step for effect in plan.left_standing],
            "happens again": [effect.step for effect in plan.repeated],
            "signals delivered again": [each.name for each in plan.signals if each.replayed],
            "signals not delivered again": [
                each.name for each in plan.signals if not each.replayed
            ],
            "not reverted": plan.host_aggregates,
        }
    )
    for key, value in change.removed.items():
        say(f"- {key}: {literal(value, 200)}")
    for key, (old, new) in change.changed.items():
        say(f"~ {key}: {literal(old, 100)} -> {literal(new, 100)}")
    for key, value in change.added.items():
        say(f"+ {key}: {literal(value, 200)}")
