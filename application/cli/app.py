"""The Typer application, and the options that every command takes."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal, TypeVar

import typer

from sagafold.cli.invocation import current
from sagafold.infrastructure.migrations.migrate import MayChange, changing

F = TypeVar("F", bound=Callable[..., None])
Panel = Literal["Run", "Read", "Steer", "Audit and retention"]

_GLOBAL = "Options of every command"
_Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="URL",
        help="The store. Left out, it is $SAGAFOLD_DB, and else sqlite:///sagafold.db.",
        rich_help_panel=_GLOBAL,
    ),
]
_App = Annotated[
    str | None,
    typer.Option(
        "--app",
        metavar="MODULE:ENGINE",
        help="Your application's Engine, imported from the current folder.",
        rich_help_panel=_GLOBAL,
    ),
]
_Json = Annotated[
    bool, typer.Option("--json", help="Print JSON, for programs.", rich_help_panel=_GLOBAL)
]
_GLOBALS = {"db_": (_Db, None), "app_": (_App, None), "json_": (_Json, False)}

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sagafold {version('sagafold')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    db: _Db = None,
    app: _App = None,
    json: _Json = False,
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Run, inspect and steer durable workflows. A unique prefix serves as an id."""
    current().choose(db, app, json)


def command(
    name: str, panel: Panel, *, reads: bool | Callable[[dict[str, Any]], bool] = False
) -> Callable[[F], F]:
    """Register a command. It also accepts --db, --app and --json after its name.

    One that only `reads`, always or with the arguments given, never migrates the tables, since
    older processes may still be using them. Nor does a dry run, or any command under "Read".
    """

    def register(function: F) -> F:
        @wraps(function)
        def with_globals(db_: str | None, app_: str | None, json_: bool, **given: Any) -> None:
            current().choose(db_, app_, json_)
            only_reads = reads(given) if callable(reads) else reads
            only_reads = only_reads or panel == "Read" or bool(given.get("dry_run"))
            with changing(MayChange.NEW_STORE if only_reads else MayChange.ANY_STORE):
                function(**given)

        parameters = [*inspect.signature(function, eval_str=True).parameters.values()] + [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default)
            for key, (kind, default) in _GLOBALS.items()
        ]
        vars(with_globals)["__signature__"] = inspect.Signature(parameters)
        with_globals.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(name, rich_help_panel=panel)(with_globals)
        return function

    return register
