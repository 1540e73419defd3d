import ast
import io
import re
import shlex
from pathlib import Path

import pytest
from rich.console import Console

import sagafold as library
from sagafold.demo import story
from tests.support.cli import sagafold


def test_the_demo_shows_an_unwinding_and_a_rewind(folder):
    shown = sagafold("demo")
    assert (shown.code, shown.err) == (0, "")
    assert re.findall(r"(?m)^ +(?:step|undo) \w+ +(\S \S+)", shown.out)[3:] == [
        *["+ usr_2", "+ sub_2", "! declined", "- sub_2", "- usr_2"],
        *["+ usr_3", "+ sub_3", "+ chg_2", "- chg_2", "- sub_3", "+ sub_4", "+ chg_3"],
    ]


def test_the_demo_leaves_the_service_right_and_a_database_to_explore(folder):
    ending = sagafold("demo", "--json").json
    assert [record["label"] for record in ending["records"]] == [
        f"{account}{price}"
        for account in ("acme", "initech")
        for price in ("", " $29.00/month", " $29.00")
    ]
    with library.Engine(ending["db"], create=False) as engine:
        assert engine.workflow_status(ending["unwound"]).compensation == "done"
        assert str(engine.workflow_status(ending["rewound"]).state["price"]) == "29.00"


def test_every_command_that_the_demo_prints_works(folder):
    lines = re.findall(
        r"(?m)^  sagafold (.*)", sagafold("demo", "--db", "sqlite:///my demo.db").out
    )
    assert len(lines) >= 5
    for line in lines:
        ran = sagafold(*shlex.split(line))
        assert (ran.code, bool(ran.out)) == (0, True), ran.err


def test_the_demo_touches_no_file_that_was_there(folder, monkeypatch):
    monkeypatch.setenv("SAGAFOLD_DB", "sqlite:///real.db")
    assert sagafold("demo", "--json").json["db"] == "sqlite:///sagafold-demo.db"
    first = Path("sagafold-demo.db").read_bytes()
    assert sagafold("demo", "--json").json["db"] == "sqlite:///sagafold-demo-2.db"
    assert "new SQLite file" in sagafold("--db", "sqlite:///sagafold-demo.db", "demo").error
    assert Path("sagafold-demo.db").read_bytes() == first
    assert {path.name for path in folder.iterdir()} == {"sagafold-demo.db", "sagafold-demo-2.db"}


@pytest.mark.parametrize(
    "words", [["--app", "shop:engine"], ["--db", "memory://"], ["--db", "sqlite:///:memory:"]]
)
def test_the_demo_refuses_any_store_but_a_new_file(folder, words):
    assert "new SQLite file" in sagafold("demo", *words).error
    assert list(folder.iterdir()) == []


def played(url, terminal):
    screen = Console(
        file=io.StringIO(), force_terminal=terminal, width=80, _environ={"TERM": "xterm"}
    )
    story.tell(url, "sagafold", screen, beat=0)
    return re.sub("[0-9a-f]{8}", "ID", screen.file.getvalue())


def left_on_screen(output):
    lines, row = [""] * 200, 0
    for piece in re.split(r"(\n|\r|\x1b\[[0-9;?]*[A-Za-z])", output):
        row += {"\n": 1, "\x1b[1A": -1}.get(piece, 0)
        if piece == "\x1b[2K":
            lines[row] = ""
        elif piece.isprintable():
            lines[row] += piece
    return lines


def test_on_a_terminal_records_come_and_go_and_the_story_stays(sqlite_url):
    live, piped = played(sqlite_url, terminal=True), played(sqlite_url, terminal=False)
    assert "usr_2 globex" in live and "usr_2 globex" not in piped
    assert left_on_screen(live) == left_on_screen(piped)


def test_the_demo_uses_only_the_public_api():
    for path in Path(story.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module == "sagafold":
                assert {alias.name for alias in node.names} <= set(library.__all__)
            elif isinstance(node, ast.ImportFrom):
                assert not re.match(r"sagafold\.(?!demo)", node.module)
            elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
                assert ast.unparse(node.value) == "self"
