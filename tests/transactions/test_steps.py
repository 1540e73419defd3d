"""Steps whose SQL commits with a receipt."""

import asyncio
import sqlite3
from base64 import b64decode
from contextlib import closing, suppress

import psycopg
import pytest
from eventsourcing.cipher import AESCipher
from eventsourcing.utils import Environment
from psycopg_pool import ConnectionPool
from sqlalchemy.orm import scoped_session

from sagafold import (
    Clock,
    DecisionRequired,
    DefinitionError,
    PermanentError,
    Step,
    Workflow,
    context,
)
from sagafold.infrastructure.callers.connections import at_once
from sagafold.infrastructure.callers.receipts import Overtaken, Receipt
from sagafold.infrastructure.journal import Journal
from sagafold.testing import check_saga
from tests.support.sizes import sized
from tests.transactions.libraries import ASYNC, PLAIN, Database, note


@pytest.fixture
def database(durable_url):
    return Database(durable_url)


@pytest.fixture
def local(sqlite_url):
    return Database(sqlite_url)


@pytest.fixture
def engine(open_engine):
    return open_engine()


def finish(engine, workflow, state=None):
    run = engine.dispatch(workflow, state)
    return settle(engine, run)


def settle(engine, run):
    engine.run_until_idle()
    while timer := engine.next_timer():
        engine.clock.advance((timer - engine.clock.now()).total_seconds())
        engine.run_until_idle()
    return engine.workflow_status(run)


def reserve(state):
    note(context().connection, "reserved")
    return {"reserved": 1}


def release(state, *item):
    note(context().connection, "released")


def refuse(state):
    raise PermanentError("no")


@pytest.mark.parametrize("library", PLAIN + ASYNC)
def test_only_the_attempt_that_returns_takes_effect(engine, database, library):
    def write(state):
        note(context().connection, context().attempt)
        return {"share": 1 // (context().attempt - 1)}

    async def write_async(state):
        await note(context().connection, context().attempt)
        return {"share": 1 // (context().attempt - 1)}

    handler = write_async if library in ASYNC else write
    status = finish(engine, Workflow("w").then(handler, transaction=database.factory(library)))
    assert (status.state, database.notes) == ({"share": 1}, ["2"])


@pytest.mark.parametrize("library", PLAIN + ASYNC)
def test_a_handler_cannot_commit_ahead_of_its_receipt(engine, database, library):
    def hasty(state):
        note(context().connection, "early")
        context().connection.commit()

    async def hasty_async(state):
        await note(context().connection, "early")
        await context().connection.commit()

    handler = hasty_async if library in ASYNC else hasty
    status = finish(engine, Workflow("w").then(handler, transaction=database.factory(library)))
    assert (status.status, status.unresolved, database.notes) == ("failed", [], [])
    assert any(words in status.error_message for words in ("commit", "atomic"))


@pytest.mark.parametrize("library", PLAIN)
def test_a_handler_that_rolls_back_does_not_complete(engine, database, library):
    def regret(state):
        note(context().connection, "first")
        context().connection.rollback()
        note(context().connection, "second")

    status = finish(engine, Workflow("w").then(regret, transaction=database.factory(library)))
    assert (status.status, database.notes) == ("failed", [])


def test_undos_branches_and_items_take_a_transaction(engine, database):
    factory = database.factory("session")
    workflow = (
        Workflow("w")
        .then(reserve, transaction=factory)
        .compensate_with(release, transaction=factory)
        .parallel([Step(reserve, name="branch", compensate_with=release, transaction=factory)])
        .for_each(
            "items",
            lambda state, item: reserve(state),
            name="each",
            compensate_item=release,
            transaction=factory,
        )
        .then(refuse)
        .compensate_on_failure()
    )
    status = finish(engine, workflow, {"items": [1, 2, 3]})
    assert not status.needs_attention
    assert database.notes == ["released"] * 5 + ["reserved"] * 5


def test_a_step_that_raises_before_its_commit_had_no_effect(engine, local):
    def broken(state):
        reserve(state)
        raise TimeoutError

    workflow = Workflow("w").then(broken, transaction=local.connect).compensate_on_failure()
    status = finish(engine, workflow)
    assert (status.status, status.needs_attention) == ("failed", False)
    assert engine.effects(status.workflow_id) == local.notes == []


def test_a_result_that_cannot_be_stored_rolls_back(engine, local):
    def odd(state):
        return reserve(state) | {"thing": object()}

    status = finish(engine, Workflow("w").then(odd, transaction=local.connect))
    assert "'thing'" in status.error_message and "rolled back" in status.error_message
    assert engine.effects(status.workflow_id) == local.notes == []


def test_it_is_effectful_so_a_rewind_must_decide(engine, local):
    run = finish(engine, Workflow("w").then(reserve, transaction=local.connect)).workflow_id
    with pytest.raises(DecisionRequired):
        engine.rewind_workflow(run, "start")
    engine.rewind_workflow(run, "start", repeat=["reserve"])
    settle(engine, run)
    assert local.notes == ["reserved"] * 2


class Unreliable:
    """Its first commit of a note is never answered, and then it is down for some connections."""

    def __init__(self, database, *, lands, down_for):
        self.database, self.lands, self.down_for, self.has_failed = database, lands, down_for, False

    def __call__(self):
        if self.has_failed and self.down_for:
            self.down_for -= 1
            raise psycopg.OperationalError("connection refused")
        outer = self

        class Connection(psycopg.Connection):
            def commit(self):
                if outer.has_failed or not self.execute("SELECT 1 FROM notes").rowcount:
                    return super().commit()
                outer.has_failed = True
                super().commit() if outer.lands else self.rollback()
                raise psycopg.OperationalError("server closed the connection")

        connection = Connection.connect(self.database.url)
        connection.execute("SELECT 1")
        return connection


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize("attempts", [1, 3])
def test_a_doubt_lasts_only_while_the_database_is_away(engine, postgres_url, lands, attempts):
    database = Database(postgres_url)
    factory = Unreliable(database, lands=lands, down_for=10)
    status = finish(engine, Workflow("w").then(reserve, transaction=factory, max_attempts=attempts))
    assert (status.status, status.unresolved) == ("completed" if lands else "failed", [])
    assert database.notes == ["reserved"] * lands
    if not lands:
        engine.retry_workflow(status.workflow_id)  # The void receipt gives way to a later attempt.
    assert settle(engine, status.workflow_id).state == {"reserved": 1}
    assert database.notes == ["reserved"]


def test_a_receipt_is_encrypted_under_a_cipher(open_engine, local):
    cipher = AESCipher(Environment(env={"CIPHER_KEY": AESCipher.create_key(32)}))
    workflow = Workflow("w").then(lambda s: {"card": "4242"}, name="s", transaction=local.connect)
    found = []
    for options in ({}, {"cipher": cipher}):
        run = finish(open_engine(**options), workflow).workflow_id
        [(result,)] = local.sql(f"SELECT result FROM sagafold_receipts WHERE workflow_id = '{run}'")
        found.append(b"4242" in b64decode(result))
    assert found == [True, False]


def test_mistakes_are_named(engine, local):
    async def waits(state):
        await asyncio.sleep(0)

    with (
        closing(sqlite3.connect(":memory:")) as one,
        pytest.raises(DefinitionError, match="factory"),
    ):
        Workflow("w").then(reserve, transaction=one)
    with pytest.raises(DefinitionError, match="leave out pure="):
        Workflow("w").then(reserve, transaction=local.connect, pure=True)
    with pytest.raises(DefinitionError, match="leave out lookup="):
        Workflow("w").then(reserve, transaction=local.connect, lookup=reserve)
    for number, (handler, factory, words) in enumerate(
        [
            (reserve, None, "needs a handler with transaction="),
            (reserve, dict, "not a builtins.dict"),
            (waits, local.connect, "needs an async factory"),
        ]
    ):
        workflow = Workflow(f"w{number}").then(handler, transaction=factory)
        assert words in finish(engine, workflow).error_message


def test_a_connection_that_commits_each_statement_is_refused(engine, postgres_url):
    database = Database(postgres_url)
    alchemy = database.factory("core").__self__.execution_options(isolation_level="AUTOCOMMIT")
    status = finish(engine, Workflow("w").then(reserve, transaction=alchemy.connect))
    assert "AUTOCOMMIT" in status.error_message and database.notes == []


@pytest.mark.parametrize("rival", ["attempt", "look-up"])
def test_an_attempt_that_is_overtaken_while_it_runs_rolls_back(postgres_url, rival):
    database = Database(postgres_url)

    def receipt(fence):
        # As between two roles, neither can end the other's transaction.
        return Receipt(database.connect, Journal(), "run", "key", fence, is_first=True)

    async def quick(connection):
        note(connection, "quick")
        return b"quick"

    async def slow(connection):
        note(connection, "slow")
        await (receipt(2).earn(quick) if rival == "attempt" else receipt(2).look_up())
        return b"slow"

    if rival == "attempt":
        assert (at_once(receipt(1).earn(slow)), database.notes) == (b"quick", ["quick"])
    else:
        with pytest.raises(Overtaken):
            at_once(receipt(1).earn(slow))
        assert database.notes == []


@pytest.mark.parametrize("kind", ["pool", "engine.begin", "sessionmaker.begin", "scoped_session"])
def test_a_factory_may_lend_its_connection_or_begin_the_transaction(engine, postgres_url, kind):
    database = Database(postgres_url)
    with ConnectionPool(postgres_url, min_size=1, open=True) as pool:
        factory = {
            "pool": pool.connection,
            "engine.begin": database.factory("core").__self__.begin,
            "sessionmaker.begin": database.factory("session").begin,
            "scoped_session": scoped_session(database.factory("session")),
        }[kind]
        workflow = (
            Workflow("w").then(reserve, transaction=factory).then(release, transaction=factory)
        )
        assert finish(engine, workflow).status == "completed"
    assert database.notes == ["released", "reserved"]


def test_a_handler_may_use_savepoints(engine, database):
    def careful(state):
        session = context().connection
        with suppress(ZeroDivisionError), session.begin_nested():
            note(session, "regretted")
            raise ZeroDivisionError
        with session.begin_nested():
            note(session, "kept")
        return {"share": 1 // (context().attempt - 1)}

    finish(engine, Workflow("w").then(careful, transaction=database.factory("session")))
    assert database.notes == ["kept"]


@pytest.mark.parametrize("library", ASYNC)
def test_a_coroutine_that_times_out_is_rolled_back(open_engine, database, library):
    async def slow(state):
        await note(context().connection, context().attempt)
        await asyncio.sleep(60 if context().attempt == 1 else 0)

    factory = database.factory(library)
    workflow = Workflow("w").then(slow, transaction=factory, timeout=1, backoff=0)
    open_engine(clock=Clock()).run(workflow, timeout=30)
    assert database.notes == ["2"]


@pytest.mark.usefixtures("some_faults")
def test_check_saga_finds_no_fault_in_sql_that_is_not_idempotent(local):
    workflow = (
        Workflow("w")
        .then(reserve, transaction=local.connect)
        .compensate_with(release, transaction=local.connect)
        .then(lambda state: None, name="last", pure=True)
        .compensate_on_failure()
    )

    def reset():
        local.sql("DELETE FROM notes")
        local.sql("DROP TABLE IF EXISTS sagafold_receipts")

    def held():
        return local.notes.count("reserved") - local.notes.count("released")

    checked = check_saga(workflow, {}, reset=reset, observe=held, scenarios=sized(30, 60))
    assert checked.never_ran == []
