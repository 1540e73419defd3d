"""The demo's three acts. Every outcome that it shows is read back from the engine."""

import shlex
from dataclasses import dataclass
from uuid import UUID

from rich.console import Console

from sagafold import Engine
from sagafold.demo.saga import provisioning
from sagafold.demo.service import DECLINED_CARD, Record, Service
from sagafold.demo.stage import Stage

_GOOD_CARD = "4242 4242"


@dataclass(frozen=True)
class Ending:
    db: str
    completed: UUID
    unwound: UUID
    rewound: UUID
    records: list[Record]
    commands: list[str]


def tell(url: str, program: str, screen: Console, beat: float) -> Ending:
    """`program` is how the user's shell reaches sagafold, and `beat` sets the pace."""
    stage = Stage(screen, beat)
    service = Service(beat * 1.5, stage.report)
    stage.say("sagafold demo", "bold", indent=0)
    stage.say(
        "A real saga runs on SQLite against a fake billing service. It creates a user, creates a "
        "subscription and charges a card. Each step has an undo.",
        indent=0,
    )
    with Engine(url, workflows=[provisioning(service)]) as engine:
        with stage.act("1. A sign-up that works"):
            completed = _sign_up(engine, stage, "acme", _GOOD_CARD)
        with stage.act("2. A failure undoes itself, in reverse"):
            unwound = _sign_up(engine, stage, "globex", DECLINED_CARD)
            undone = [each.step for each in engine.effects(unwound) if each.fate == "undone"]
            stage.say(f"Undone, last first: {', '.join(reversed(undone))}.")
        with stage.act("3. A bad step is fixed, and the run is rewound"):
            stage.say("A bad deploy takes cents for dollars in create_subscription.")
            engine.register(provisioning(service, buggy=True))
            rewound = _sign_up(engine, stage, "initech", _GOOD_CARD)
            stage.say("Nothing failed, and the price is wrong. Deploy the fix, and go back:")
            engine.register(provisioning(service))
            _rewind(engine, stage, rewound)
    commands = _commands([program, "--db", url], str(unwound)[:8], str(rewound)[:8])
    stage.say("\nNothing was rewritten, and every event is still there. Explore:", "bold", indent=0)
    stage.commands(commands)
    return Ending(url, completed, unwound, rewound, [*service.records.values()], [*commands])


def _sign_up(engine: Engine, stage: Stage, account: str, card: str) -> UUID:
    stage.code(f'engine.dispatch(provision, {{"account": "{account}", "card": "{card}"}})')
    workflow_id = engine.dispatch("provision_account", {"account": account, "card": card})
    _work(engine, stage, workflow_id)
    return workflow_id


def _rewind(engine: Engine, stage: Stage, workflow_id: UUID) -> None:
    stage.code('engine.plan_rewind(id, "create_user", compensate=True)')
    plan = engine.plan_rewind(workflow_id, "create_user", compensate=True)
    stage.say(f"would undo       {', '.join(effect.step for effect in plan.undone)}", indent=4)
    stage.say(f"would run again  {', '.join(plan.steps_to_rerun)}", indent=4)
    stage.code('engine.rewind_workflow(id, "create_user", compensate=True)')
    engine.rewind_workflow(
        workflow_id, "create_user", compensate=True, actor="on-call", reason="price was in cents"
    )
    _work(engine, stage, workflow_id)


def _work(engine: Engine, stage: Stage, workflow_id: UUID) -> None:
    stage.watch(engine.run_until_idle)
    status = engine.workflow_status(workflow_id)
    error = f": {status.error_message}" if status.error_message else ""
    stage.say(
        f"{str(workflow_id)[:8]} {status.status}{error}", "red" if error else "green", indent=4
    )


def _commands(start: list[str], unwound: str, rewound: str) -> dict[str, str]:
    described = {
        "list": "the three runs",
        f"status {unwound}": "why the second failed",
        f"timeline {rewound}": "every event of the third, with what the rewind abandoned",
        f"effects {rewound}": "what it did to the world, and what was undone",
        f"state-at {rewound} create_user": "the state that it went back to",
        f"rewind {rewound} start --compensate --dry-run": "what another rewind would do",
    }
    return {f"{shlex.join(start)} {words}": purpose for words, purpose in described.items()}
