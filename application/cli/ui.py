"""Commands that draw workflows."""

import socket
import sys
from contextlib import suppress
from typing import Annotated

import typer

from sagafold.cli.app import command
from sagafold.cli.invocation import current, open_engine
from sagafold.cli.options import resolve_id
from sagafold.cli.output import print_json, say, wants_json
from sagafold.domain.errors import SagafoldError, WorkflowNotFound
from sagafold.engine import Engine
from sagafold.projections.diagram import definition_diagram, run_diagram

_LOOPBACK = "127.0.0.1"


@command("ui", "Read")
def ui(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 takes a free one.")
    ] = 8642,
    steer: Annotated[
        bool, typer.Option("--steer", help="Let its pages give commands, in your name.")
    ] = False,
) -> None:
    """Serve the inspector's web pages on this machine, to whoever has the printed address."""
    try:
        import uvicorn

        from sagafold.inspector import Access, create_app
        from sagafold.inspector.access import TokenLogin
    except ModuleNotFoundError as error:
        raise SagafoldError(
            f"the inspector needs sagafold's `ui` extra, which is not installed ({error})"
        ) from error
    engine = open_engine()
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise SagafoldError(f"cannot listen on port {port}, so choose a --port: {error}") from error
    with listener, suppress(KeyboardInterrupt):
        # Or every response on a kept connection would wait 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        login = TokenLogin(Access(engine.os_user or "inspector", steer), port)
        inspector = create_app(engine, authorize=login, app=current().app)
        url = f"http://{_LOOPBACK}:{port}/?token={login.token}"
        if wants_json():
            print_json({"url": url})
        else:
            say(f"The inspector is at {url} (Ctrl-C stops it)")
        sys.stdout.flush()
        uvicorn.Server(uvicorn.Config(inspector, log_level="warning")).run([listener])


@command("diagram", "Read")
def diagram(
    target: Annotated[
        str,
        typer.Argument(metavar="NAME_OR_ID", help="A workflow's name, or a run's id or prefix."),
    ],
) -> None:
    """Print a definition, or what became of one run, as a Mermaid flowchart.

    The run of a function shows its latest 150 calls.
    """
    text = _diagram(open_engine(), target)
    if wants_json():
        print_json({"mermaid": text})
    else:
        print(text)


def _diagram(engine: Engine, target: str) -> str:
    """A name wins over an id. Without the code, its definition is that of its newest run."""
    known = target in engine.registered or target in engine.workflow_names()
    if known and (plan := engine.workflow_definition(target)):
        return definition_diagram(plan)
    try:
        return run_diagram(engine.workflow_history(resolve_id(target)).timeline())
    except WorkflowNotFound as error:
        raise WorkflowNotFound(f"no stored definition has that name, and {error}") from None
