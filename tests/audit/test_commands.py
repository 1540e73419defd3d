import csv
import getpass
import io
import json
from functools import partial

import pytest

from sagafold import Clock
from tests.support import auditing as a
from tests.support.cli import sagafold


@pytest.fixture
def engine(sqlite_url, open_engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return open_engine(sqlite_url, clock=Clock())


@pytest.fixture
def cli(engine, sqlite_url):
    return partial(sagafold, "--db", sqlite_url)


def test_audit_shows_the_system_user_beside_the_claimed_actor(engine, cli):
    run = a.finished(engine, a.approval)
    cli("pause", run, "--actor", "on-call", "--reason", "\x1b[2Jlook\nhere")
    (line,) = cli("audit", "--format", "jsonl").out.splitlines()
    assert [json.loads(line)] == cli("audit", "--json", str(run)[:8]).json
    assert (json.loads(line)["actor"], json.loads(line)["user"]) == ("on-call", getpass.getuser())
    assert r"\x1b[2Jlook\nhere" in cli("audit").out.splitlines()[1]


@pytest.mark.parametrize(
    ("reason", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("\t=1", r"\t=1"),
        ("a\r\n=1", r"a\r\n=1"),
        ("a;=1", "a;'=1"),
        ('plain, "quoted"', 'plain, "quoted"'),
    ],
)
def test_csv_cells_stay_text_in_a_spreadsheet(engine, cli, reason, cell):
    engine.pause_workflow(engine.dispatch(a.approval), reason=reason)
    (row,) = csv.DictReader(io.StringIO(cli("audit", "--format", "csv").out))
    assert (row["command"], row["reason"]) == ("pause", cell)


def test_verify_names_the_event_and_exits_non_zero(engine, cli, tmp_path):
    run = a.finished(engine, a.saga)
    digest = cli("checkpoint", "-o", "kept").out.strip()
    (tmp_path / "piped").write_text(cli("checkpoint").out)
    assert cli("verify", "--checkpoint", "kept", "--digest", digest, "--json").json["events"] == 6
    a.delete_events(engine, run, 5)
    assert cli("rebuild").code == cli("verify").code == 0
    outcome = cli("verify", "--checkpoint", "piped")
    assert outcome.code == 1 and f"event 5 of {run} was removed" in outcome.out


def test_an_export_is_verified_with_no_database_and_imported(engine, cli, tmp_path):
    run, file = a.finished(engine, state={"amount": 10}), tmp_path / "order.json"
    digest = cli("export", run, "-o", file).out.strip()
    assert cli("export", run).json == json.loads(file.read_text())
    assert sagafold("verify", "--file", file, "--digest", digest).code == 0
    assert sagafold("--db", "sqlite:///copy.db", "import", file).code == 0
    file.write_text(file.read_text().replace(":10", ":11", 1))
    outcome = sagafold("verify", "--file", file)
    assert outcome.code == 1 and f"event 1 of {run} was changed" in outcome.out
    assert "was changed" in sagafold("import", file).error
    assert not (tmp_path / "sagafold.db").exists()


@pytest.mark.parametrize("words", [("prune", "--older-than", "0s"), ("erase",)])
def test_deleting_asks_first(engine, cli, words):
    run = a.finished(engine, a.saga)
    words = (*words, run) if words == ("erase",) else words
    assert cli(*words).code == cli(*words, stdin="n\n").code == 1
    assert engine.workflow_status(run).state
    assert cli(*words, stdin="y\n").code == 0
    assert not engine.workflow_status(run).state


def test_prune_prints_what_it_kept(engine, cli):
    done, waiting = a.finished(engine, a.saga), a.finished(engine, a.approval)
    assert "would prune 1 workflow" in cli("prune", "--older-than", "0s", "--dry-run").out
    assert cli("prune", "--older-than", "0s", "--yes", "--json").json == {
        "rounds": {},
        "ticks": {},
        "removed": [str(done)],
        "kept": [{"workflow_id": str(waiting), "reason": "it is waiting_for_signal"}],
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["prune", "--older-than", "30", "--yes"], "needs a unit"),
        (["verify", "--file", "missing"], "cannot read"),
        (["verify", "--file", "store.db"], "not valid JSON"),
        (["verify", "--checkpoint", "store.db"], "does not begin"),
        (["verify", "--checkpoint", "."], "cannot read"),
        (["checkpoint", "-o", "store.db"], "the store itself"),
        (["export"], "give a workflow's id"),
        (["audit", "--since", "yesterday"], "--since"),
    ],
)
def test_bad_input_gets_one_line(cli, words, message):
    assert message in cli(*words).error
