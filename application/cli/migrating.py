"""The command that brings a store's tables up to date."""

from typing import Annotated

import typer

from sagafold.cli.app import command
from sagafold.cli.invocation import open_engine
from sagafold.cli.output import print_json, say, wants_json, warn
from sagafold.domain.errors import SagafoldError
from sagafold.infrastructure.migrations.migrate import VERSION, MayChange, MigrationNeeded, changing


@command("migrate", "Run")
def migrate(
    sql: Annotated[bool, typer.Option("--sql", help="Print the SQL, and change nothing.")] = False,
) -> None:
    """Make the store's tables, or bring them to this release's version."""
    if sql:
        _print_script(_script())
        return
    with changing(MayChange.ANY_DATABASE):
        store = open_engine(create=True).store_description
    if wants_json():
        print_json({"version": VERSION})
    else:
        say(f"the tables of {store} are at version {VERSION}")


def _script() -> str:
    try:
        with changing(MayChange.NOTHING):
            open_engine(create=True)
    except SagafoldError as error:
        needed = error.__cause__ or error  # With --app, it comes from inside an import.
        if not isinstance(needed, MigrationNeeded):
            raise
        return needed.sql
    return ""


def _print_script(script: str) -> None:
    if wants_json():
        print_json({"version": VERSION, "sql": script})
    elif script:
        print(script, end="")
    else:
        warn(f"the tables are at version {VERSION} already")
