"""A run costs no look at every queue, and the order of runs still holds."""

from sagafold import NewRun, Workflow
from sagafold.infrastructure.postgres.fronts import Fronts
from sagafold.testing import Simulation
from sagafold.worker.admission import Admission

QUEUES = 100


def noting(order, name="noted"):
    return Workflow(name).then(lambda state: order.append(state["n"]), name="note")


def one_in_each_queue(workflow):
    return [NewRun(workflow, {"n": n}, queue=f"q{n}", priority=n % 3) for n in range(QUEUES)]


def test_a_worker_surveys_many_queues_only_when_they_may_have_more(monkeypatch):
    order, lanes = [], []
    with Simulation([flow := noting(order)], concurrency=1) as sim:
        query = sim.store.query

        def counted(statement, parameters=()):
            rows = query(statement, parameters)
            lanes.append(len(rows) * ("RECURSIVE lanes" in statement))
            return rows

        monkeypatch.setattr(sim.store, "query", counted)
        sim.engine.dispatch_many(one_in_each_queue(flow))
        sim.run_until_idle()
    assert order == sorted(range(QUEUES), key=lambda n: -(n % 3))
    assert QUEUES <= sum(lanes) < 5 * QUEUES


def test_a_run_that_is_woken_goes_ahead_of_many_queues(url, open_engine):
    order = []
    flow = noting(order)
    waiter = Workflow("waiter").wait_for_workflows("ids").then(lambda _: order.append("woken"))
    engine = open_engine(url, concurrency=1)
    runs = engine.dispatch_many(one_in_each_queue(flow))
    engine.dispatch(waiter, {"ids": [runs[8]]}, queue="its own", priority=9)
    engine.run_until_idle()
    assert order[:3] == [2, 5, 8] and "woken" in order[3:5]


def test_what_a_handler_has_queued_elsewhere_runs_before_the_worker_is_idle(tmp_path, open_engine):
    order, url = [], f"sqlite:///{tmp_path}/runs.db"
    flow, other = noting(order), open_engine(url)

    def add_one(state):
        if state["n"] == 99:  # The last to run.
            other.dispatch(flow, {"n": "added"}, queue="new")

    engine = open_engine(url, [flow], concurrency=1)
    engine.dispatch_many(one_in_each_queue(Workflow("adding").then(add_one)))
    engine.run_until_idle()
    assert order == ["added"]


def test_lanes_that_differ_only_in_their_queue_are_judged_once(url, open_engine, monkeypatch):
    judged, allows = [], Admission.allows
    monkeypatch.setattr(Admission, "allows", lambda *a, **k: judged.append(1) or allows(*a, **k))
    engine = open_engine(url, concurrency=1)
    engine.dispatch_many(one_in_each_queue(noting([])))
    engine.run_until_idle()
    assert QUEUES <= len(judged) < 10 * QUEUES


def test_the_foremost_queues_hold_the_first_entries_of_them_all():
    fronts, names = Fronts(), [f"q{n}" for n in range(50)]
    for n, name in enumerate(names):
        fronts.fill(name, [(n * 7 % 5, n), (n % 3, 100 + n)], is_whole=n % 4 > 0)
    fronts.remove(0), fronts.remove(100)
    for count in (1, 5, 20):
        foremost = fronts.foremost([*names, "unknown"], count)
        assert len(foremost) == count
        assert [*fronts.merged(foremost)][:count] == [*fronts.merged(names)][:count]
