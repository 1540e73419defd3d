"""Commands that repair one workflow, or many."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any
from uuid import UUID

import typer

from sagafold.api.arguments import CommandOptions
from sagafold.api.filters import Filters
from sagafold.api.selection import Selecting
from sagafold.cli.batches import Manner, run_batch
from sagafold.cli.filters import history_filters, listing_filters, spread
from sagafold.cli.shared import (
    Actor,
    ExpectedVersion,
    IdempotencyKey,
    Patch,
    Position,
    Reason,
    StepArgument,
    Upgrade,
    command,
    fields_of,
    literal,
    open_engine,
    parse_object,
    parse_step,
    print_fields,
    print_json,
    print_outcome,
    print_table,
    resolve_id,
    say,
    signed,
    wants_json,
    warn,
)
from sagafold.domain.errors import InvalidArgument
from sagafold.projections.batches import BatchReport
from sagafold.projections.rewind_plan import RewindPlan
from sagafold.projections.status import WorkflowStatus

OneOrMany = Annotated[
    str | None,
    typer.Argument(metavar="ID", help="A workflow's id, or a unique prefix. Or give filters."),
]
Force = Annotated[bool, typer.Option("--force", help="Even past completion or a pivot step.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The workflow's name.")]


def _signing(
    actor: Actor = None,
    reason: Reason = None,
    expected_version: ExpectedVersion = None,
    idempotency_key: IdempotencyKey = None,
) -> CommandOptions:
    return signed(actor, reason, expected_version, idempotency_key)


@dataclass(frozen=True)
class Request:
    """What the four repairs have in common: which runs, who asks, and in what manner."""

    filters: Filters
    history: Selecting
    signing: CommandOptions
    manner: Manner

    @property
    def is_bulk(self) -> bool:
        return any(value is not None for value in {**self.filters, **self.history}.values())

    def one(self, workflow: str | None) -> UUID:
        if workflow is None:
            raise InvalidArgument("give a workflow's id, or filters such as --name and --status")
        if self.is_bulk or self.manner.limit is not None:
            raise InvalidArgument("give a workflow's id or filters, not both")
        return resolve_id(workflow)

    @property
    def options(self) -> CommandOptions:
        return {**self.signing, "batch": self.manner.batch}

    def many(self, call: Callable[..., BatchReport], **chosen: Any) -> None:
        signing = dict(self.signing)
        for option in ("expected_version", "idempotency_key"):
            _only_for_one(signing.pop(option), f"--{option.replace('_', '-')}")
        run_batch(call, self.manner, {**self.filters, **self.history, **signing, **chosen})

    def carry_out(
        self,
        workflow: str | None,
        done: str,
        one: Callable[..., WorkflowStatus],
        many: Callable[..., BatchReport],
    ) -> None:
        if workflow is None and self.is_bulk:
            self.many(many)
        elif self.manner.dry_run:
            self.many(many, ids=[self.one(workflow)])
        else:
            print_outcome(done, one(self.one(workflow), **self.options))


_requested = spread(
    request=spread(
        filters=listing_filters, history=history_filters, signing=_signing, manner=Manner
    )(Request)
)


def _only_for_one(value: object, option: str) -> None:
    if value is not None:
        raise InvalidArgument(f"{option} goes only with a command on one workflow's id")


@command("retry", "Steer")
@_requested
def retry(request: Request, workflow: OneOrMany = None) -> None:
    """Resume failed workflows at the step that failed."""
    engine = open_engine()
    request.carry_out(workflow, "retried", engine.retry_workflow, engine.retry_workflows)


@command("cancel", "Steer")
@_requested
def cancel(request: Request, workflow: OneOrMany = None, force: Force = False) -> None:
    """Stop workflows, and undo what they did."""
    engine = open_engine()
    one = partial(engine.cancel_workflow, force=force)
    request.carry_out(workflow, "cancelled", one, partial(engine.cancel_workflows, force=force))


@command("resolve", "Steer")
@_requested
def resolve(
    request: Request,
    workflow: OneOrMany = None,
    key: Annotated[
        str | None, typer.Argument(metavar="KEY", help="The effect's key, as `effects` shows it.")
    ] = None,
    effect: Annotated[
        str | None,
        typer.Option("--effect", metavar="STEP", help="With filters: only this step's effects."),
    ] = None,
) -> None:
    """Close effects that a person has dealt with."""
    engine = open_engine()
    if workflow is None and request.is_bulk:
        request.many(engine.resolve_workflows, effect=effect)
        return
    workflow_id = request.one(workflow)
    if effect is not None or request.manner.dry_run:
        raise InvalidArgument("resolve takes --effect and --dry-run only with filters")
    if key is None:
        raise InvalidArgument("give the effect's key as well; `sagafold effects ID` shows them")
    prefix, _, number = key.rpartition(".")
    whole = f"{workflow_id}.{number}" if str(workflow_id).startswith(prefix) else key
    print_outcome("resolved an effect of", engine.resolve(workflow_id, whole, **request.options))


@command("rewind", "Steer")
@_requested
def rewind(
    request: Request,
    workflow: OneOrMany = None,
    target: StepArgument = None,
    compensate: Annotated[
        bool, typer.Option("--compensate", help="Undo what is abandoned before going on.")
    ] = False,
    keep_effects: Annotated[
        bool, typer.Option("--keep-effects", help="Leave what is abandoned standing.")
    ] = False,
    position: Position = None,
    patch: Patch = None,
    upgrade: Upgrade = False,
    force: Force = False,
) -> None:
    """Go back to just after a step, and run on. With filters, give only STEP."""
    if compensate and keep_effects:
        raise InvalidArgument("give --compensate or --keep-effects, not both")
    engine = open_engine()
    how: dict[str, Any] = {
        "compensate": compensate if compensate or keep_effects else None,
        "patch": parse_object(patch, "--patch"),
        "upgrade": upgrade,
        "force": force,
    }
    if request.is_bulk and target is None:
        _only_for_one(position, "--position")
        if workflow is None:
            raise InvalidArgument('give the step to go back to: its name, its number or "start"')
        request.many(engine.rewind_workflows, to_step=parse_step(workflow), **how)
        return
    workflow_id, how = request.one(workflow), {**how, **request.options, "position": position}
    if request.manner.dry_run:
        _print_rewind(engine.plan_rewind(workflow_id, parse_step(target), **how))
    else:
        print_outcome("rewound", engine.rewind_workflow(workflow_id, parse_step(target), **how))


def _print_rewind(plan: RewindPlan) -> None:
    if wants_json():
        print_json(fields_of(plan))
        return
    change, kept = plan.state_diff, "at stake" if plan.needs_decision else "left standing"
    print_fields(
        {
            "back to": "the start" if plan.to_step is None else f"just after step {plan.to_step}",
            "runs again": plan.steps_to_rerun,
            "undone first": [effect.step for effect in plan.undone],
            kept: [effect.step for effect in plan.left_standing],
            "not reverted": plan.host_aggregates,
        }
    )
    for key, value in change.removed.items():
        say(f"- {key}: {literal(value, 200)}")
    for key, (old, new) in change.changed.items():
        say(f"~ {key}: {literal(old, 100)} -> {literal(new, 100)}")
    for key, value in change.added.items():
        say(f"+ {key}: {literal(value, 200)}")
    if plan.needs_decision:
        say("choose --compensate to undo those effects first, or --keep-effects to leave them")
    say("dry run: nothing was changed")


@command("hold", "Steer")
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
