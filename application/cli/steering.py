"""The engine's commands, each made from its declaration. A worker runs what follows."""

import inspect
from dataclasses import dataclass
from typing import Annotated, Any
from uuid import UUID

import typer

from sagafold.api import commands
from sagafold.api.arguments import workflow_id_for
from sagafold.api.command import Command
from sagafold.api.command_options import KINDS, options_of
from sagafold.api.filters import Filters
from sagafold.api.selection import Selecting
from sagafold.cli.app import command
from sagafold.cli.batches import DryRun, Pacing, run_batch
from sagafold.cli.command_options import parameters_of, read_command
from sagafold.cli.filters import history_filters, listing_filters, spread
from sagafold.cli.invocation import open_engine
from sagafold.cli.options import Id, resolve_id
from sagafold.cli.output import print_json, print_new_id, print_outcome, say, wants_json, warn
from sagafold.cli.plans import print_plan
from sagafold.domain.errors import InvalidArgument

OneOrMany = Annotated[
    str | None,
    typer.Argument(
        metavar="ID", help="A workflow's id, a unique prefix, or key:KEY. Or give filters."
    ),
]
Early = Annotated[
    bool, typer.Option("--early", help="Keep the signal if its run does not exist yet.")
]


@dataclass(frozen=True)
class Bulk:
    """What a repair takes in place of an id."""

    filters: Filters
    history: Selecting
    pacing: Pacing

    @property
    def chosen(self) -> dict[str, Any]:
        given = {**self.filters, **self.history}
        return {name: value for name, value in given.items() if value is not None}


_with_filters = spread(
    bulk=spread(filters=listing_filters, history=history_filters, pacing=Pacing)(Bulk)
)


def _offer(kind: type[Command]) -> None:
    options = options_of(kind)

    def steer(workflow: Id, *, dry_run: DryRun = False, **typed: Any) -> None:
        _steer_one(resolve_id(workflow), read_command(kind, options, typed), dry_run)

    def signal(
        workflow: Id, *, early: Early = False, dry_run: DryRun = False, **typed: Any
    ) -> None:
        if early and not dry_run:
            _signal_early(workflow, read_command(kind, options, typed))
        else:
            steer(workflow, dry_run=dry_run, **typed)

    def repair(
        workflow: OneOrMany = None, *, bulk: Bulk, dry_run: DryRun = False, **typed: Any
    ) -> None:
        if bulk.chosen and typed.get("to_step", "") is None:
            workflow, typed["to_step"] = None, workflow  # With no id, the step comes first.
        given = read_command(kind, options, typed)
        if workflow is None and bulk.chosen:
            run_batch(given, bulk.chosen, bulk.pacing, dry_run)
        elif workflow is None:
            raise InvalidArgument("give a workflow's id, or filters such as --name and --status")
        elif bulk.chosen or bulk.pacing.limit is not None:
            raise InvalidArgument("give a workflow's id or filters, not both")
        else:
            _steer_one(resolve_id(workflow), given, dry_run)

    function: Any = repair if kind.is_repair else signal if kind is commands.Signal else steer
    first, *shared, _ = inspect.signature(function).parameters.values()
    own = [parameter for option in options for parameter in parameters_of(option)]
    function.__signature__ = inspect.Signature([first, *own, *shared])
    function.__doc__ = kind.__doc__
    command(kind.verb, "Steer")(_with_filters(function) if kind.is_repair else function)


def _steer_one(workflow_id: UUID, given: Command, dry_run: bool) -> None:
    engine, given = open_engine(), _with_whole_key(workflow_id, given)
    if dry_run:
        print_plan(engine.plan(workflow_id, given))
        return
    before = engine.workflow_status(workflow_id) if isinstance(given, commands.Signal) else None
    status = engine.execute(workflow_id, given)
    if status.workflow_id != workflow_id:
        print_new_id(status.workflow_id)
        return
    print_outcome(given.done, status)
    if before and isinstance(given, commands.Signal) and given.name not in before.waiting_for:
        name = given.name
        awaited = f" (it waits for {', '.join(before.waiting_for)})" if before.waiting_for else ""
        warn(f"note: it is not waiting for {name!r} now{awaited}; the signal is kept until it does")


def _signal_early(workflow: str, given: Command) -> None:
    """A run that does not exist has no prefix, so it takes a whole id or a dispatch key."""
    key = workflow.removeprefix("key:")
    run_id = workflow if key == workflow else workflow_id_for(key)
    if status := open_engine().signal(run_id, early=True, **dict(given)):
        print_outcome(given.done, status)
    elif wants_json():
        print_json({"workflow_id": run_id, "kept": True})
    else:
        say(f"kept the signal for {run_id}, which does not exist yet")


def _with_whole_key(workflow_id: UUID, given: Command) -> Command:
    """The id in an effect's key may be shortened, or left out."""
    if isinstance(given, commands.Resolve) and given.key:
        prefix, _, rest = given.key.rpartition(".")
        if str(workflow_id).startswith(prefix):
            return given.model_copy(update={"key": f"{workflow_id}.{rest}"})
    return given


for _kind in KINDS.values():
    _offer(_kind)
