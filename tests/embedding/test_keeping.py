"""Audit and retention in a log that is a host application's."""

import pytest
from eventsourcing.cipher import AESCipher

from sagafold import CommandRefused, InvalidArgument
from sagafold.audit.history_file import verify_export
from tests.embedding.hosts import Order, Shop
from tests.support import auditing as a


@pytest.fixture
def shop(env, open_host):
    wrapping = {
        "CIPHER_TOPIC": "eventsourcing.cipher:AESCipher",
        "CIPHER_KEY": AESCipher.create_key(16),
        "COMPRESSOR_TOPIC": "zlib",
    }
    return open_host(Shop, env | wrapping)


def test_an_encrypted_log_is_verified_and_rebuilt_past_the_hosts_events(
    shop, open_engine, tmp_path
):
    engine = open_engine(shop)
    shop.save(Order())
    run = a.finished(engine)
    engine.checkpoint(tmp_path / "checkpoint")
    before = a.read_models(engine)
    a.drop_side_tables(engine)
    assert engine.rebuild().workflows == 2 and a.read_models(engine) == before
    assert engine.verify(tmp_path / "checkpoint").ok
    assert verify_export(engine.export_workflow(run)).ok
    a.change_event(engine, run, 2, state=a.stored(engine, run)[1][2][:-1])
    assert a.found(engine.verify()) == [("changed", str(run), 2)]


def test_erase_does_not_pretend_to_reach_a_hosts_memory(memory_env, open_host, open_engine):
    engine = open_engine(open_host(Shop, memory_env))
    with pytest.raises(CommandRefused, match="in memory"):
        engine.erase(a.finished(engine), followers_at=1000)


@pytest.mark.parametrize("kind", ["sqlite_env", "postgres_env"])
def test_nothing_is_deleted_ahead_of_the_followers(kind, request, open_host, open_engine):
    shop = open_host(Shop, request.getfixturevalue(kind))
    engine, order = open_engine(shop), Order("kept")
    shop.save(order)
    read = a.finished(engine, a.saga)
    position = shop.recorder.max_notification_id()
    unread = a.finished(engine, a.saga)
    with pytest.raises(InvalidArgument, match="followers_at"):
        engine.prune(0)
    with pytest.raises(CommandRefused, match="followers have not reached"):
        engine.erase(unread, followers_at=position)
    report = engine.prune(0, followers_at=position)
    assert (report.removed, [kept.workflow_id for kept in report.kept]) == ([read], [unread])
    rest = shop.recorder.select_notifications(position + 1, 100)
    assert [notification.originator_id for notification in rest] == [*[unread] * 6, read]
    assert shop.repository.get(order.id).note == "kept" and engine.verify().ok


def test_a_hosts_log_is_recognised_when_opened_by_its_url(sqlite_env, open_host, open_engine):
    shop = open_host(Shop, sqlite_env)
    shop.save(Order())
    run = a.finished(open_engine(shop))
    with pytest.raises(InvalidArgument, match="followers_at"):
        open_engine(f"sqlite:///{sqlite_env['SQLITE_DBNAME']}").erase(run)


def test_an_import_is_refused_where_followers_would_act_on_it(shop, open_engine):
    source = open_engine()
    with pytest.raises(CommandRefused, match="followers"):
        open_engine(shop).import_workflow(source.export_workflow(a.finished(source)))
