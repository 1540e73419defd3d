"""The `demo` command."""

import os
import shutil
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from sagafold.cli.app import command
from sagafold.cli.invocation import current
from sagafold.cli.output import console, print_json, wants_json
from sagafold.domain.errors import InvalidArgument

_SQLITE = "sqlite:///"
_BEAT_SECONDS = 0.4


@command("demo", "Run")
def demo(
    fast: Annotated[bool, typer.Option("--fast", help="Do not pause for reading.")] = False,
) -> None:
    """Watch a saga run, fail, undo itself, and be rewound. It makes a new database here."""
    from sagafold.demo.story import tell

    screen = console()
    screen.quiet = wants_json()
    beat = _BEAT_SECONDS if screen.is_terminal and not (fast or screen.quiet) else 0
    ending = tell(f"{_SQLITE}{_new_database()}", _program(), screen, beat)
    if wants_json():
        print_json(ending)


def _new_database() -> Path:
    """A file that did not exist until now. $SAGAFOLD_DB is someone's real store, and is ignored."""
    chosen = current()
    if chosen.db is None and chosen.app is None:
        for number in count(1):
            with suppress(FileExistsError):
                return _claim(Path(f"sagafold-demo{f'-{number}' if number > 1 else ''}.db"))
    if chosen.db and chosen.db.startswith(_SQLITE) and not {"?", ":"} & set(Path(chosen.db).name):
        with suppress(FileExistsError):
            return _claim(Path(os.path.expanduser(chosen.db.removeprefix(_SQLITE))))
    raise InvalidArgument(
        "the demo writes only to a new SQLite file: leave out --db and --app, "
        "or give --db sqlite:///a-new-name.db"
    )


def _claim(path: Path) -> Path:
    path.touch(exist_ok=False)
    return path


def _program() -> str:
    """How the user's shell reaches this command. Under uv, only this process has it on PATH."""
    script = Path(sys.argv[0]).absolute()
    on_path = "UV" not in os.environ and shutil.which(script.name) == str(script)
    if on_path or script.stem != "sagafold":
        return "sagafold"
    inside = Path.cwd() in script.parent.parents
    return str(script.relative_to(Path.cwd()) if inside else script)
