"""What the server makes of a command's form, whatever the browser did with it."""

import html
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from sagafold import Workflow
from tests.inspector.pages import command
from tests.support.browser import operator
from tests.support.cli import sagafold
from tests.support.showcase import flaky, run_blocked, start


def confirmed(response, **typed):
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', response.text)
    return {name: html.unescape(value) for name, value in hidden} | {"confirm": "yes", **typed}


def copied(response):
    return shlex.split(command(response))[1:]


def test_a_form_that_is_sent_many_times_at_once_acts_once(engine, client_of):
    run, client = start(engine, Workflow("w").wait_for_signal("go")), client_of(engine, operator)
    path = f"/workflows/{run}/signal"
    form = confirmed(client.get(f"{path}?name=go"), name="go")
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda _: client.post(path, data=form).status_code, range(4))
    assert set(answers) == {303}
    assert len(engine.workflow_status(run).unread_signals) == 1


def test_a_batch_that_is_sent_again_repairs_no_run_twice(engine, client_of):
    run, client = start(engine, flaky([True])), client_of(engine, operator)
    form = confirmed(client.get("/bulk/retry?name=ship_order&status=failed"))
    for _ in range(2):
        assert client.post("/bulk/retry?name=ship_order&status=failed", data=form).is_success
        engine.run_until_idle()
    assert [entry.event for entry in engine.workflow_timeline(run)].count("workflow_retried") == 1


@pytest.mark.parametrize("path", ["/workflows/{}/cancel", "/bulk/cancel?status=failed"])
def test_only_a_planned_command_from_its_own_page_by_an_operator_is_given(local, client_of, path):
    run, client = start(local, flaky([True])), client_of(local, operator)
    path, version = path.format(run), local.workflow_status(run).version
    form = confirmed(client.get(path))
    assert client.get(path, params={"status": "failed", **form}).status_code == 200
    assert client.post(path, data={"confirm": "yes"}).status_code == 409
    assert client.post(path, data=form | {"force": "yes"}).status_code == 409
    assert client_of(local).post(path, data=form).status_code == 403
    for headers in (
        {"origin": ""},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site"},
    ):
        assert client.post(path, data=form, headers=headers).status_code == 403
    assert local.workflow_status(run).version == version
    client.post(path, data=form)
    assert local.workflow_status(run).status == "cancelled"


def test_a_reader_is_given_commands_that_work(local, client_of):
    client, blocked = client_of(local), run_blocked(local)
    waiting = start(local, Workflow("w").wait_for_approval("boss").wait_for_signal("-go"))
    key = local.workflow_status(blocked).unresolved[0].key
    for run, rest in (
        (waiting, "pause"),
        (waiting, "resume"),
        (waiting, "approve?name=boss"),
        (waiting, 'signal?name=-go&payload={"n": -1}'),
        (waiting, "cancel"),
        (blocked, f"resolve?key={key}&outcome=absent"),
        (blocked, "skip-compensation"),
    ):
        version = local.workflow_status(run).version
        outcome = sagafold(*copied(client.get(f"/workflows/{run}/{rest}")))
        assert outcome.code == 0, outcome.err
        assert local.workflow_status(run).version > version
    failed = start(local, flaky([True]))
    form = {"to_step": "reserve", "compensate": "yes"}
    line = copied(client.post("/bulk/rewind?name=ship_order&since=2001-01-03", data=form))
    assert sagafold(*line, "--yes").code == 0
    assert local.workflow_status(failed).status == "running"


def test_an_amount_keeps_every_digit_in_a_form_and_in_the_command_to_copy(local, client_of):
    flow, amount = Workflow("w").wait_for_signal("paid"), "12345678901234567.89"
    posted, typed, query = start(local, flow), start(local, flow), f'{{"sums": [{amount}, 0.1]}}'
    client, path = client_of(local, operator), f"/signal?name=paid&payload={query}"
    form = confirmed(client.get(f"/workflows/{posted}{path}"))
    client.post(f"/workflows/{posted}/signal", data=form | {"name": "paid", "payload": query})
    assert sagafold(*copied(client_of(local).get(f"/workflows/{typed}{path}"))).code == 0
    local.run_until_idle()
    for run in (posted, typed):
        assert local.workflow_status(run).state == {"sums": [Decimal(amount), 0.1]}


def test_the_command_to_copy_chooses_the_runs_that_the_filters_do(local, client_of):
    run, client = start(local, flaky([True], TimeoutError), tags={"shop": "a b"}), client_of(local)
    start(local, Workflow("other").wait_for_signal("go"))
    for filters in (
        "status=failed&name=ship_order&step=ship&tag=shop=a b",
        "reason=unresolved&since=2001-01-01&until=2999-01-01",
        "only=needs_attention",
        "only=unresolved",
        "only=open_effects",
    ):
        page = client.get(f"/bulk/cancel?{filters}")
        planned = sagafold("--json", *copied(page), "--dry-run").json["repaired"]
        assert planned == confirmed(page)["ids"].split() == [str(run)], filters
