"""The saga: three steps, each with its undo."""

from decimal import Decimal
from typing import Any

from sagafold import PermanentError, Workflow, context
from sagafold.demo.service import CardDeclined, Service

State = dict[str, Any]
_PRICE_IN_CENTS = 2900


def provisioning(service: Service, *, buggy: bool = False) -> Workflow[State]:
    """With `buggy`, it is the bad deploy that takes cents for dollars."""

    def create_user(state: State) -> State:
        return {"user_id": service.create("user", state["account"], context().idempotency_key)}

    def delete_user(state: State) -> None:
        service.remove(state["user_id"])

    def create_subscription(state: State) -> State:
        price = Decimal(_PRICE_IN_CENTS) if buggy else Decimal(_PRICE_IN_CENTS).scaleb(-2)
        label = f"{state['account']} ${price:,}/month"
        made = service.create("subscription", label, context().idempotency_key)
        return {"subscription_id": made, "price": price}

    def cancel_subscription(state: State) -> None:
        service.remove(state["subscription_id"])

    def charge_card(state: State) -> State:
        label = f"{state['account']} ${state['price']:,}"
        try:
            return {"charge_id": service.charge(state["card"], label, context().idempotency_key)}
        except CardDeclined as declined:
            raise PermanentError(str(declined)) from None

    def refund_charge(state: State) -> None:
        service.remove(state["charge_id"])

    return (
        Workflow("provision_account")
        .then(create_user)
        .compensate_with(delete_user)
        .then(create_subscription)
        .compensate_with(cancel_subscription)
        .then(charge_card)
        .compensate_with(refund_charge)
        .compensate_on_failure()
    )
