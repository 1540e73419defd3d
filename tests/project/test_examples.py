import subprocess
import sys

import pytest

from examples import agent_loop, expense_approval, hotel_fallback, review_loop, trip_booking
from sagafold.testing import InTurn, check_saga
from tests.support.sizes import sized

SCENARIOS = sized(30, 60)
YES, NO = {"approved": True}, {"approved": False}


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        (trip_booking, ["completed: 2 rooms held, 1 paid", "failed: 0 rooms held, 0 paid"]),
        (
            expense_approval,
            [
                "taxi: completed, approved by team-lead",
                "hotel: completed, approved by finance-director",
                "yacht: failed, 'manager' was rejected by team-lead: not a business expense",
                "{'reserved': [4200, 31000], 'paid': [4200, 31000], 'escalated': ['hotel']}",
            ],
        ),
        (
            review_loop,
            [
                "failed: the loop 'review' did not end in max_passes=4",
                "previews: ['The total is 12.', 'The total is 12 euros.', 'The total is 12 euros, "
                "with tax.']",
                "completed: published ['The total is 12 euros, with tax.']",
            ],
        ),
        (
            hotel_fallback,
            [
                "gather[1]/hold_car     undone    {'town': 'Lisbon'}",
                "completed: {'rooms': ['Bay'], 'cars': ['Cascais'], 'paid': [21000]}",
                "failed: {'rooms': [], 'cars': [], 'paid': []}",
            ],
        ),
        (
            agent_loop,
            [
                "The model is a scripted stand-in.",
                "After a bad second turn: {'meetings': ['Friday review', 'Monday review']",
                "A rewind to that turn undoes: ['write_note', 'cancel_meeting']",
                "After the rewind: {'meetings': ['Friday review', 'Monday payroll'], "
                "'notes': ['I booked Friday review and cancelled Monday review.']}",
            ],
        ),
    ],
)
def test_it_runs_as_a_script(example, printed, tmp_path):
    output = subprocess.check_output([sys.executable, example.__file__], cwd=tmp_path, text=True)
    assert [line for line in printed if line not in output] == []
    assert list(tmp_path.iterdir()) == []


def check(workflow, state, service, **options):
    checked = check_saga(
        workflow, state, reset=service.reset, observe=service.view, scenarios=SCENARIOS, **options
    )
    assert checked.scenarios >= SCENARIOS


@pytest.mark.usefixtures("some_faults")
def test_the_trip_survives_every_fault():
    check(trip_booking.trip, trip_booking.TRIP, trip_booking.agency, strict=True)


@pytest.mark.parametrize("decision", [YES, NO])
@pytest.mark.usefixtures("some_faults")
def test_the_expense_survives_every_fault(decision):
    signals = {"manager": decision, "director": decision}
    claim = {"what": "taxi", "cents": 4200}
    check(expense_approval.expense, claim, expense_approval.books, signals=signals, strict=True)


@pytest.mark.usefixtures("some_faults")
def test_the_review_survives_every_fault():
    notes = InTurn({"replace": ".", "with": " euros."}, {"accepted": True})
    options = {"signals": {"note": notes}, "strict": True}
    check(review_loop.article, review_loop.DRAFT, review_loop.site, **options)


def check_each_fault(call, service, **options):
    # One scenario is the least, and every single fault is tried whatever the number.
    checked = check_saga(
        call, reset=service.reset, observe=service.view, scenarios=1, strict=True, **options
    )
    assert checked.scenarios > sized(14, 100) and checked.never_ran == []


@pytest.mark.usefixtures("some_faults")
def test_the_trip_that_falls_back_survives_every_fault():
    def one_car_at_a_time(view):
        return len(view["cars"]) <= 1

    trip = hotel_fallback.Trip(card="valid", hotels=hotel_fallback.HOTELS)
    options = {"signals": {"confirmed": None}, "invariants": [one_car_at_a_time]}
    check_each_fault(hotel_fallback.book_trip(trip), hotel_fallback.agency, **options)


@pytest.mark.usefixtures("some_faults")
def test_the_agent_survives_every_fault():
    check_each_fault(agent_loop.assistant(agent_loop.TASK), agent_loop.office)
