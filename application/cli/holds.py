"""Commands that hold every run of a workflow."""

from typing import Annotated

import typer

from sagafold.cli.app import command
from sagafold.cli.invocation import open_engine
from sagafold.cli.options import Actor, IdempotencyKey, Reason
from sagafold.cli.output import print_json, print_table, say, wants_json, warn

Name = Annotated[str, typer.Argument(metavar="NAME", help="The workflow's name.")]


@command("hold", "Steer", reads=lambda given: given["name"] is None)
def hold(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Left out, the holds are listed.")
    ] = None,
    actor: Actor = None,
    reason: Reason = None,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Start no new steps in any run of a workflow, present or future."""
    engine = open_engine()
    if name is not None:
        changed = engine.hold(name, actor=actor, reason=reason, idempotency_key=idempotency_key)
        if name not in engine.workflow_names():
            warn(f"warning: no run of {name!r} is in the store so far; check the spelling")
        _print_hold(name, changed)
    elif wants_json():
        print_json(engine.holds())
    elif holds := engine.holds():
        rows = ([each.name, each.since, each.actor, each.reason] for each in holds)
        print_table(["name", "since", "actor", "reason"], rows)
    else:
        say("nothing is held")


@command("release", "Steer")
def release(
    name: Name, actor: Actor = None, reason: Reason = None, idempotency_key: IdempotencyKey = None
) -> None:
    """Lift a hold."""
    engine = open_engine()
    changed = engine.release(name, actor=actor, reason=reason, idempotency_key=idempotency_key)
    _print_hold(name, changed)


def _print_hold(name: str, changed: bool) -> None:
    names = [each.name for each in open_engine().holds()]
    if wants_json():
        print_json({"name": name, "held": name in names, "changed": changed})
    elif changed:
        say(f"{'held' if name in names else 'released'} {name}")
    else:
        say(f"nothing changed: {name} is {'held' if name in names else 'not held'}")
        if names and name not in names:
            say(f"held: {', '.join(names)}")
