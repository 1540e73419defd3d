import sqlite3
from contextlib import closing

from eventsourcing.cipher import AESCipher

from sagafold import events
from tests.embedding.hosts import Order, Shop


def test_holds_and_batches_go_through_the_hosts_cipher_and_log(tmp_path, open_engine, shop):
    path = tmp_path / "host.db"
    host = Shop(
        env={
            "PERSISTENCE_MODULE": "eventsourcing.sqlite",
            "SQLITE_DBNAME": str(path),
            "CIPHER_TOPIC": "eventsourcing.cipher:AESCipher",
            "CIPHER_KEY": AESCipher.create_key(32),
        }
    )
    with closing(host), open_engine(host) as engine:
        ids = shop.place(engine, fault="declined")
        following = engine.subscribe(engine.read_events()[-1].position, follow=False)
        host.save(Order())
        assert list(following) == []
        engine.hold("order", reason="a secret reason")
        assert engine.retry_workflows(error="Declined", reason="a secret reason").repaired == ids
        kinds = [events.WorkflowHeld, events.BatchStarted, events.WorkflowRetried]
        assert [type(entry.event) for entry in following] == [*kinds, events.BatchFinished]
        stock = map(host.mapper.to_domain_event, host.recorder.select_notifications(None, 100))
        assert [event.reason for event in list(stock)[-4:]] == ["a secret reason"] * 4
    with closing(sqlite3.connect(path)) as database:
        stored = database.serialize()
    assert b"secret" not in stored
    assert b"Declined" not in stored
