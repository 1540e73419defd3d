import json
import signal
import subprocess
import sys

import pytest

from sagafold import Engine, Workflow


def read_until(stream, text):
    assert any(text in line for line in stream), f"it ended without saying {text!r}"


def test_a_worker_takes_only_its_queues(shop):
    runs = [shop.dispatch("order", "--queue", queue) for queue in ("a", "b", "c")]
    shop.work("--queue", "a", "--queue", "c")
    assert [shop.status(run)["status"] for run in runs] == ["completed", "running", "completed"]


def test_the_log_names_each_run_and_step(shop):
    run = shop.dispatch("order", '{"decline": "no funds"}')
    records = [json.loads(line) for line in shop.work("--json").err.splitlines()]
    about_the_run = [record for record in records if record["workflow_id"] == run]
    assert any(r["step"] == "charge" and r["level"] == "warning" for r in about_the_run)
    assert any("no funds" in (record["trace"] or "") for record in about_the_run)


def test_the_log_level_decides_what_is_shown(shop):
    shop.dispatch("order")
    assert shop.work("--log-level", "warning").err == ""
    shop.dispatch("order")
    assert "step_completed reserve" in shop.work("--log-level", "DEBUG").err


@pytest.mark.parametrize(
    ("number", "words", "code"),
    [(signal.SIGTERM, [], 0), (signal.SIGINT, [], 0), (signal.SIGTERM, ["--until-idle"], 130)],
)
def test_a_signal_drains_the_worker(shop, spawn, number, words, code):
    run = shop.dispatch("slow")
    worker = spawn("--app", "shop:engine", "worker", "--concurrency", "3", *words)
    read_until(worker.stdout, "in the handler")
    (listed,) = shop.db("workers", "--json").json
    assert (listed["pid"], listed["build"], listed["concurrency"]) == (worker.pid, "v1", 3)
    assert str(worker.pid) in shop.db("workers").out

    worker.send_signal(number)
    read_until(worker.stderr, "draining")
    worker.send_signal(signal.SIGTERM)
    _, log = worker.communicate("go on\n")

    assert worker.returncode == code and "Traceback" not in log
    assert (shop.world, shop.status(run)["current_step"]) == (["waited"], 1)
    assert shop.db("workers").out == "no live workers\n"
    shop.work()
    assert shop.world == ["waited", "charge"]


def test_a_second_ctrl_c_does_not_wait(shop, spawn):
    shop.dispatch("slow")
    worker = spawn("--app", "shop:engine", "worker")
    read_until(worker.stdout, "in the handler")
    worker.send_signal(signal.SIGINT)
    read_until(worker.stderr, "draining")
    worker.send_signal(signal.SIGINT)
    assert (worker.wait(), shop.world) == (-signal.SIGINT, [])


def test_a_closed_pipe_ends_a_command_quietly(shop, spawn):
    with Engine(shop.url) as engine:
        run = engine.dispatch(Workflow("nap").delay(1))
    reader = spawn("--db", shop.url, "timeline", str(run))
    reader.stdout.close()
    assert (reader.wait(), reader.stderr.read()) == (141, "")


def test_ctrl_c_is_one_line(folder, spawn):
    (folder / "stuck.py").write_text(
        "import time\nprint('importing', flush=True)\nwhile True: time.sleep(0.05)"
    )
    command = spawn("--app", "stuck:engine", "workers")
    read_until(command.stdout, "importing")
    command.send_signal(signal.SIGINT)
    assert (command.wait(), command.stderr.read()) == (130, "interrupted\n")


def test_json_output_loads_no_drawing_or_web_library(shop):
    words = ["--db", shop.url, "--json", "status", shop.dispatch("order")]
    script = (
        f"import sys; from sagafold.cli import run; assert run({words!r}) == 0; "
        "assert not {'rich', 'starlette', 'psycopg', 'hypothesis'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_an_application_may_offer_its_asyncio_engine(shop):
    run = shop.dispatch("order")
    shop.work("--app", "shop:awaitable")
    assert shop.status(run)["status"] == "completed"


def test_only_the_worker_command_runs_handlers_of_a_module_that_starts_its_engine(shop, folder):
    run = shop.dispatch("order", "--queue", "a")
    with (folder / "shop.py").open("a") as module:
        module.write("\nengine.start()\nimport time; time.sleep(0.3)\n")
    assert shop.app("list").code == 0 and shop.world == []
    shop.work("--queue", "a")
    assert shop.status(run)["status"] == "completed"


def test_help_into_a_closed_pipe_ends_like_any_other_output(spawn):
    reader = spawn("--help")
    reader.stdout.close()
    assert (reader.wait(), reader.stderr.read()) == (141, "")
