import time
from decimal import Decimal
from uuid import uuid4

import pytest
from fastapi.testclient import TestClient

from examples.shop import create_app


@pytest.fixture
def client(tmp_path):
    with TestClient(create_app(str(tmp_path / "shop.db"))) as client:
        yield client


def place(client, price):
    return client.post("/orders", json={"item": "lamp", "price": price}).json()["id"]


def order_once(client, order_id, **expected):
    for _ in range(3000):
        order = client.get(f"/orders/{order_id}").json()
        if expected.items() <= order.items():
            return order
        time.sleep(0.01)
    raise AssertionError(f"{order} never became {expected}")


def test_an_order_is_charged_and_shipped_and_then_cannot_be_cancelled(client):
    order_id = place(client, "19.90")
    assert client.post(f"/orders/{order_id}/packed").status_code == 204
    assert order_once(client, order_id, saga="completed")["stage"] == "shipped"
    assert list(client.app.state.payments.charges.values()) == [Decimal("19.90")]
    assert client.delete(f"/orders/{order_id}").status_code == 409


def test_a_cancelled_order_is_refunded_and_withdrawn(client):
    order_id = place(client, "5")
    order_once(client, order_id, saga="waiting_for_signal")
    assert client.app.state.payments.charges
    assert client.delete(f"/orders/{order_id}").status_code == 202
    assert order_once(client, order_id, compensation="done")["stage"] == "withdrawn"
    assert client.app.state.payments.charges == {}


def test_a_declined_card_withdraws_the_order(client):
    order = order_once(client, place(client, "5000"), compensation="done")
    assert (order["saga"], order["stage"]) == ("failed", "withdrawn")


def test_an_unknown_order_is_not_found(client):
    assert client.get(f"/orders/{uuid4()}").status_code == 404
