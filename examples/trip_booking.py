"""A trip that needs rooms in two hotels, and asks four at once.

The first two to answer win. A hotel that says yes too late has its room released, and if the card
is then declined, everything else is released too.

    python examples/trip_booking.py
"""

from typing import Any

from sagafold import Engine, PermanentError, Workflow, context

State = dict[str, Any]


class Agency:
    """Stands in for the airline, the hotels and the bank. A repeated key changes nothing."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.seats: dict[str | None, str] = {}
        self.rooms: dict[str | None, str] = {}
        self.payments: dict[str | None, int] = {}

    def view(self) -> dict[str, int]:
        return {"seats": len(self.seats), "rooms": len(self.rooms), "paid": len(self.payments)}


agency = Agency()


def book_flight(state: State) -> None:
    agency.seats[context().idempotency_key] = state["city"]


def cancel_flight(state: State) -> None:
    agency.seats.pop(context().step_idempotency_key, None)


def hold_room(state: State, hotel: str) -> str:
    if hotel in state["sold_out"]:
        raise PermanentError(f"{hotel} is sold out")
    agency.rooms[context().idempotency_key] = hotel
    return hotel


def release_room(state: State, hotel: str, result: str | None) -> None:
    # By key, not by result: a hold whose reply was lost has no result.
    agency.rooms.pop(context().step_idempotency_key, None)


def charge_card(state: State) -> None:
    if state["card"] == "expired":
        raise PermanentError("the card was declined")
    agency.payments[context().idempotency_key] = 400 + 150 * len(state["rooms"])


def refund_card(state: State) -> None:
    agency.payments.pop(context().step_idempotency_key, None)


trip = (
    Workflow("trip")
    .then(book_flight)
    .compensate_with(cancel_flight, if_uncertain=True)
    .for_each(
        "hotels",
        hold_room,
        result_key="rooms",
        mode="quorum",
        quorum=2,
        compensate_item=release_room,
        if_uncertain=True,
    )
    .then(charge_card)
    .compensate_with(refund_card, if_uncertain=True)
    .compensate_on_failure()
)

TRIP = {
    "city": "Lisbon",
    "hotels": ["Aurora", "Bay", "Cedar", "Dune"],
    "sold_out": ["Bay"],
    "card": "valid",
}


def main() -> None:
    with Engine("memory://", workflows=[trip]) as engine:
        for card in ("valid", "expired"):
            agency.reset()
            workflow_id = engine.dispatch(trip, TRIP | {"card": card})
            engine.run_until_idle()
            print(f"With a card that is {card}:")
            for effect in engine.effects(workflow_id):
                print(f"  {effect.step:12} {effect.result or '':8} {effect.fate}")
            status, held = engine.workflow_status(workflow_id), agency.view()
            print(f"  {status.status}: {held['rooms']} rooms held, {held['paid']} paid")


if __name__ == "__main__":
    main()
