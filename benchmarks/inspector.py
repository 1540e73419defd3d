"""The inspector's pages over HTTP: the list as the store grows, and a run as it gets longer."""

import re
from collections.abc import Iterator

import httpx

from benchmarks.harness import KINDS, Stores, duration, median_time, print_table, timed
from benchmarks.listing import fill
from sagafold import Engine, Workflow
from sagafold.inspector import create_app
from tests.support.browser import serving


def _get(client: httpx.Client, path: str, expected: str) -> str:
    text = client.get(path).raise_for_status().text
    assert re.search(expected, text), path
    return text


def _client(url: str) -> httpx.Client:
    return httpx.Client(base_url=url, timeout=120, trust_env=False)


def _first_page(stores: Stores, kind: str, runs: int) -> list[str]:
    medians = []
    with (
        Engine(stores.new(kind)) as engine,
        serving(create_app(engine)) as url,
        _client(url) as client,
    ):
        for first, last in ((1, 1000), (1001, runs)):
            fill(engine, first, last)
            medians.append(median_time(lambda: _get(client, "/", "Needs attention</h2>"), 31))
    return [kind, *map(duration, medians), f"{medians[1] / medians[0]:.2f}"]


def _one_run(stores: Stores, kind: str, events: int) -> Iterator[str]:
    workflow = Workflow("long").for_each("items", lambda state, item: item).wait_for_signal("go")
    with Engine(stores.new(kind), [workflow]) as engine:
        run = engine.dispatch(workflow, {"items": list(range(events // 2 - 2))})
        engine.run_until_idle()
        path = f"/workflows/{run}"
        with serving(create_app(engine)) as url, _client(url) as client:

            def refresh() -> float:
                engine.signal(run, "other")
                return timed(lambda: _get(client, path, "Signal received"))[0]

            _get(client, "/", "long")
            yield from (kind, f"{engine.workflow_status(run).version:,}")
            yield duration(timed(lambda: _get(client, path, "waiting for signal"))[0])
            seconds, page = timed(lambda: _get(client, f"{path}?at=50", "State after event 50<"))
            yield duration(seconds)
            yield duration(sorted(refresh() for _ in range(11))[5])
            yield f"{len(page.encode()) / 1000:.0f} kB"


def main(stores: Stores, quick: bool) -> None:
    runs, events = (20_000, 10_000) if quick else (1_000_000, 100_000)
    print_table(
        "The inspector's first page",
        ["store", "1,000 runs", f"{runs:,} runs", "ratio"],
        (_first_page(stores, kind, runs) for kind in KINDS),
    )
    print_table(
        "A run in the inspector",
        ["store", "events", "opens", "history follows", "live update", "page"],
        (list(_one_run(stores, kind, size)) for kind in KINDS for size in (100, events)),
    )
