"""What the seeded simulation has found, each cut down to the few moves that it takes."""

from datetime import UTC, datetime
from uuid import UUID

import pytest

from sagafold import DecisionRequired, Workflow, context, gather, now, step, workflow
from sagafold.testing import Simulation
from tests.support.shop import Service, decline, flagged, open_effects, order, steps_of


def test_a_cycle_is_reported_when_both_its_waits_begin_in_one_commit():
    """Each saw the other waiting for a child, and so no cycle, and neither's phase changed."""
    pair = Workflow("pair").run_workflow(Workflow("child").delay(1)).wait_for_workflow("peer")
    first, second = UUID(int=1), UUID(int=2)
    with Simulation() as sim:
        sim.dispatch(pair, {"peer": second}, workflow_id=first)
        sim.dispatch(pair, {"peer": first}, workflow_id=second)
        sim.settle()
        statuses = [sim.engine.workflow_status(run) for run in (first, second)]
    assert [status.status for status in statuses] == ["failed", "failed"]
    assert all("in a cycle" in status.error_message for status in statuses)


def test_a_parent_in_a_short_backoff_still_hears_of_its_child_at_once():
    """Its worker kept it through the pause, and a run that is held is not woken."""
    child = Workflow("child").then(lambda state: None, name="work")
    parent = Workflow("parent").run_workflow(child).must_complete_within(seconds=5)
    with Simulation() as sim:
        run = sim.dispatch(parent.on_deadline(print))
        sim.advance(0)
        sim.advance(6)
        work, hook = sim.poll()
        sim.play(hook, ConnectionError("no reply"))
        sim.play(work)
        assert [effect.step for effect in sim.engine.effects(run)] == ["child"]


def test_a_fork_asks_about_a_running_step_that_has_yet_to_show_that_it_reads_its_key():
    with Simulation() as sim:
        run = sim.dispatch(Service("charge").after(Workflow("order"), undo=False))
        sim.execute(sim.poll()[0])
        with pytest.raises(DecisionRequired, match="charge"):
            sim.engine.fork_workflow(run, "start")


def test_an_effect_that_reports_after_it_was_reversed_can_be_reversed_again():
    with Simulation() as sim:
        run = sim.dispatch(Service("charge").after(Workflow("order"), timeout=1, max_attempts=1))
        [slow] = sim.poll()
        sim.advance(2)
        sim.engine.resolve(run, slow.key, outcome="reversed")
        sim.play(slow)
        assert open_effects(sim.engine) == [("charge", "unresolved")]
        sim.engine.resolve(run, slow.key, outcome="reversed")
        assert open_effects(sim.engine) == []


def test_an_item_that_runs_again_while_its_groups_skipped_undo_lands_is_unresolved():
    flow = order().for_each("items", Service("charge").do, name="charge").compensate_with(print)
    with Simulation() as sim:
        run = sim.dispatch(flow, {"items": [1]})
        sim.settle()
        sim.engine.rewind_workflow(run, "quote", compensate=True)
        sim.poll()
        sim.engine.skip_compensation(run)
        sim.settle()
        assert open_effects(sim.engine) == [("charge", "unresolved")]


def test_a_plan_does_not_promise_to_undo_a_child_that_a_person_has_closed():
    charge = Service("charge")
    with Simulation() as sim:
        run = sim.dispatch(order().run_workflow(charge.after(Workflow("pay"))))
        sim.settle()
        sim.engine.rewind_workflow(run, "quote", compensate=False)
        sim.settle()
        sim.engine.resolve(run, sim.engine.effects(run)[0].key)
        plan = sim.engine.plan_rewind(run, "quote", compensate=True)
        assert [each.key for each in plan.undone if each.step == "charge"] == [charge.keys[1]]


def test_a_plan_does_not_say_that_an_undo_under_way_in_a_child_leaves_its_effect():
    pay = Service("charge").after(Workflow("pay")).then(decline).compensate_on_failure()
    with Simulation() as sim:
        run = sim.dispatch(order().run_workflow(pay))
        while sim.step().label != "decline":
            pass
        plan = sim.engine.plan_rewind(run, "quote", compensate=False)
        assert (steps_of(plan.undone), plan.repeated) == (["charge"], [])


def test_an_unwound_child_is_not_undone_while_its_groups_undo_has_failed():
    ship = Service("ship")
    post = ship.after(Workflow("post"), undo=False).wait_for_signal("go")
    flow = Workflow("order").for_each("items", post).compensate_with(decline, if_uncertain=True)
    with Simulation() as sim:
        run = sim.dispatch(flow, {"items": [1]})
        sim.settle()
        sim.engine.cancel_workflow(run)
        sim.settle()
        sim.engine.skip_compensation(run)
        assert len(ship.standing) == 1
        assert {effect.fate for effect in sim.engine.effects(run)} == {"skipped"}


def test_a_groups_late_undo_does_not_count_for_parts_that_have_run_again():
    flow = order().for_each("items", Service("charge").do, name="charge").compensate_with(print)
    with Simulation() as sim:
        run = sim.dispatch(flow, {"items": [1]})
        sim.settle()
        sim.engine.rewind_workflow(run, "quote", compensate=True)
        [undo] = sim.poll()
        sim.execute(undo)
        sim.engine.skip_compensation(run)
        again = sim.poll()[-1]
        sim.play(again)
        sim.engine.resolve(run, again.key)
        sim.play(undo)
        assert [each.fate for each in sim.engine.effects(run) if each.part == 0] == ["resolved"]


def test_a_skipped_undo_that_returns_late_has_not_undone_what_landed_after_it():
    charge = Service("charge")
    with Simulation() as sim:
        run = sim.dispatch(charge.after(Workflow("order"), blind=True))
        [slow] = sim.poll()
        sim.engine.cancel_workflow(run)
        sim.engine.skip_compensation(run)
        undo = sim.poll()[-1]
        sim.execute(undo)
        sim.engine.skip_compensation(run)
        sim.play(slow)
        sim.play(undo)
        assert (charge.standing, open_effects(sim.engine)) == ([slow.key], [("charge", "skipped")])


def test_a_plan_expects_the_undo_of_a_doubt_whose_lookup_will_be_tried_again():
    charge = Service("charge")
    charge.fault = "loses the reply"
    with Simulation() as sim:
        run = sim.dispatch(charge.after(order(), lookup=decline))
        sim.settle()
        assert steps_of(sim.engine.plan_rewind(run, "quote", compensate=True).undone) == ["charge"]


@pytest.fixture
def billing():
    """A function that charges its argument and the time, with no undo, and the service."""
    service = Service("charge")

    @step(max_attempts=1)
    def charge(cents: int, at: datetime) -> None:
        service.do({})

    @workflow
    async def bill(cents: int) -> None:
        await charge(cents, now())

    return bill, service


@pytest.mark.parametrize("how", ["it lands after the rewind", "its alert was ended"])
def test_a_call_with_other_arguments_does_not_repeat_one_that_is_not_open(billing, how):
    bill, service = billing
    with Simulation([bill]) as sim:
        run = sim.dispatch("bill", {"cents": 1})
        [first_go] = sim.poll()
        if how == "its alert was ended":
            sim.play(first_go, ConnectionError("no reply"), after_effect=True)
            sim.engine.resolve(run, first_go.key)
        sim.engine.rewind_workflow(run, "start", patch={"cents": 2}, compensate=True)
        sim.settle()
        assert (service.keys, flagged(sim.engine)) == ([first_go.key], [run])
        sim.engine.resolve(run, first_go.key, outcome="reversed")
        sim.settle()
        assert (len(set(service.keys)), flagged(sim.engine)) == (2, [])


def test_a_call_that_is_given_the_time_has_the_same_key_after_a_restored_backup(billing):
    bill, service = billing
    for year in (2040, 2041):
        with Simulation([bill], start=datetime(year, 1, 1, tzinfo=UTC)) as sim:
            sim.dispatch("bill", {"cents": 1}, workflow_id=UUID(int=1))
            sim.settle()
    assert service.keys == service.standing * 2


@pytest.mark.parametrize("command", ["retry", "rewind"])
def test_going_back_to_one_part_of_a_gather_with_a_concurrency_keeps_the_later_ones(command):
    sent = []

    @step(max_attempts=1)
    def send(letter: str) -> None:
        sent.append(letter)
        if sent == ["a"]:
            raise ConnectionError("down")

    @workflow
    async def mail() -> None:
        await gather(send("a"), send("b"), send("c"), concurrency=1)

    with Simulation([mail]) as sim:
        run = sim.dispatch("mail")
        sim.settle()
        if command == "retry":
            sim.engine.retry_workflow(run)
        else:
            sim.engine.rewind_workflow(run, before="gather[0]/send")
        sim.settle()
        assert (sim.engine.workflow_status(run).status, sent) == ("completed", [*"abca"])


def bill_whose_first_charge_is_in_doubt():
    """A function whose child charges, and the list of the calls that it gets."""
    charged = []

    @step(max_attempts=1)
    def charge(cents: int) -> None:
        charged.append((cents, context().idempotency_key))
        if cents == 1:
            raise ConnectionError("no reply")

    @workflow
    async def pay(cents: int) -> None:
        await charge(cents)

    @workflow
    async def bill(cents: int) -> None:
        await pay(cents)

    return bill, charged


def rewound_over_its_doubt(sim):
    run = sim.dispatch("bill", {"cents": 1})
    sim.settle()
    [entry] = sim.engine.effects(run)
    sim.engine.rewind_workflow(run, "start", patch={"cents": 2}, compensate=True)
    sim.settle()
    return run, entry


def test_a_run_that_stopped_for_a_decision_goes_on_once_that_is_made_in_its_child():
    bill, charged = bill_whose_first_charge_is_in_doubt()
    with Simulation([bill]) as sim:
        run, entry = rewound_over_its_doubt(sim)
        assert "decision" in [each.reason for each in sim.engine.workflow_status(run).attention]
        sim.engine.resolve(entry.child, charged[0][1], outcome="absent")
        sim.settle()
        assert sim.engine.workflow_status(run).status == "completed"


def test_a_worker_rests_beside_a_signal_that_it_has_found_too_large():
    """The wait needed no handler, so its lane left out the builds that had tried, and the same
    worker claimed the run again and again."""
    small = Workflow("small").wait_for_signal("note", result_key="note").budget(max_state_bytes=100)
    with Simulation([small], workers=2) as sim:
        run = sim.dispatch("small", {"ballast": "x" * 60})
        sim.engine.signal(run, "note", "y" * 60)
        sim.settle()
        assert [each.reason for each in sim.engine.workflow_status(run).attention] == ["signal"]


def test_a_stale_repeat_that_lands_after_a_skipped_undo_keeps_the_effect_open():
    """Its result was known, so it passed for no news, and the undo's late return closed it."""
    charge = Service("charge")
    with Simulation(workers=2) as sim:
        run = sim.dispatch(charge.after(Workflow("order")).delay(60))
        [stale] = sim.poll()
        sim.expire_lease(stale.worker)
        sim.play(sim.poll()[-1])
        sim.engine.cancel_workflow(run)
        undo = sim.poll()[-1]
        sim.execute(undo)
        sim.engine.skip_compensation(run)
        stale.worker.stalled = False
        sim.play(stale)
        sim.play(undo)
        assert (charge.standing, open_effects(sim.engine)) == ([stale.key], [("charge", "skipped")])


@pytest.mark.parametrize("outcome", ["absent", "reversed"])
def test_a_childs_entry_takes_an_outcome_after_its_alert_was_ended(outcome):
    """The second `resolve` was accepted and did nothing, so the run waited for it for ever."""
    bill, charged = bill_whose_first_charge_is_in_doubt()
    with Simulation([bill]) as sim:
        run, entry = rewound_over_its_doubt(sim)
        sim.engine.resolve(run, entry.key)
        sim.settle()
        assert [each.reason for each in sim.engine.workflow_status(run).attention] == ["decision"]
        sim.engine.resolve(run, entry.key, outcome=outcome)
        sim.settle()
        assert sim.engine.workflow_status(run).status == "completed"
        assert [cents for cents, _ in charged] == [1, 2]


def test_a_blind_undo_of_a_half_done_group_answers_for_a_child_that_is_unwound_after_it():
    """The child's effect was swept away, and yet it kept its key for the next run."""
    book = Service("book")
    trip = Workflow("trip").then(book.do, name="book")
    flow = Workflow("trips").for_each("items", trip, name="trips", concurrency=1)
    with Simulation() as sim:
        run = sim.dispatch(flow.compensate_with(print, if_uncertain=True), {"items": [1, 2]})
        sim.step()
        sim.engine.rewind_workflow(run, "start", compensate=True)
        sim.settle()
        assert sim.engine.workflow_status(run).status == "completed"
        assert len(book.keys) == len(set(book.keys)) == 4


def test_a_rewind_that_replaces_an_unchecked_one_does_not_count_on_its_undos():
    @step
    def charge(cents: int) -> None: ...

    @charge.undo
    def refund(made: None, cents: int) -> None: ...

    @workflow
    async def pay(cents: int) -> None:
        await charge(cents)

    with Simulation([pay]) as sim:
        run = sim.dispatch("pay", {"cents": 1})
        sim.settle()
        sim.engine.rewind_workflow(run, "start", patch={"cents": 2}, compensate=True)
        plan = sim.engine.plan_rewind(run, "start", compensate=False)
        assert (steps_of(plan.undone), steps_of(plan.repeated)) == ([], ["charge"])
        with pytest.raises(DecisionRequired):
            sim.engine.rewind_workflow(run, "start")


def test_the_outer_undo_of_a_child_that_ran_again_has_a_new_key():
    """Under its old key, the other system would take it for a repeat and undo nothing."""
    keys = []
    pay = Workflow("pay").wait_for_signal("paid").then(Service("book").do).then(decline)
    flow = Workflow("order").run_workflow(pay).compensate_on_failure()
    flow = flow.compensate_with(lambda _: keys.append(context().idempotency_key), if_uncertain=True)
    with Simulation() as sim:
        run = sim.dispatch(flow)
        sim.settle()
        [child] = sim.engine.list_workflows(name="pay")
        sim.engine.signal(child.workflow_id, "paid")
        sim.settle()
        sim.engine.rewind_workflow(run, "start", replay_signals=True)
        sim.settle()
        assert len(sim.engine.list_workflows(name="pay")) == 1
    assert len(keys) == len(set(keys)) == 2


def test_a_doubt_that_runs_again_while_its_skipped_undo_is_on_its_way_is_unresolved():
    charge = Service("charge")
    charge.fault = "loses the reply"
    with Simulation() as sim:
        run = sim.dispatch(charge.after(Workflow("order"), blind=True))
        sim.settle()
        charge.fault = None
        sim.engine.rewind_workflow(run, "start", compensate=True)
        [undo] = sim.poll()
        sim.engine.skip_compensation(run)
        sim.play(sim.poll()[-1])
        sim.play(undo)
        assert (charge.standing, open_effects(sim.engine)) == ([], [("charge", "unresolved")])
