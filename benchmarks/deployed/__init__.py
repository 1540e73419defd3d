"""PostgreSQL as it is deployed: 1 ms away, with a disk that takes 2 ms to sync."""

import multiprocessing
import statistics
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from itertools import chain, repeat

from psycopg.conninfo import conninfo_to_dict

from benchmarks.deployed import processes
from benchmarks.deployed.with_sagafold import short
from benchmarks.deployed.workloads import EXPECTED, PARENTS, RUNS, STEPS
from benchmarks.harness import Stores, duration, fresh_process, print_table, timed
from sagafold import Engine, NewRun
from tests.support import postgres
from tests.support.link import Link

NAMES = ("insert", "dbos", "absurd", "sagafold", "functions")
_CLIENTS = 8
_CALLS = 200
_WORKERS = 2
_BACKLOG = 1000
_TITLES = {
    "parents": f"{PARENTS} parents that each await a child",
    "one run": f"one run of {STEPS} steps",
    "many runs": f"steps of {RUNS} runs",
    "more slots": f"the same, with concurrency={RUNS}",
}
_COUNTS = {"parents": PARENTS, "many runs": RUNS * STEPS, "more slots": RUNS * STEPS}
Urls = dict[str, str]


@contextmanager
def _distant(stores: Stores) -> Iterator[str]:
    with Link(stores.new("PostgreSQL"), delay=0.001) as link:
        database = conninfo_to_dict(link.url)
        yield "postgresql://{user}@{host}:{port}/{dbname}".format_map(database)


class _Clients:
    def __init__(self) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.signalling, self.stop = spawn.Event(), spawn.Event()
        shared = (spawn.Barrier(_CLIENTS), self.signalling, self.stop)
        self.pool = ProcessPoolExecutor(_CLIENTS, spawn, processes.join, shared)


def _row(title: str, seconds: dict[str, float], count: int | None) -> list[str]:
    def shown(name: str) -> str:
        if name not in seconds:
            return ""
        return f"{count / seconds[name]:,.0f}/s" if count else duration(seconds[name])

    def against(other: float, form: str) -> str:
        return " / ".join(form.format(other / seconds[name]) for name in NAMES[-2:])

    of_limit = against(seconds["insert"], "{:.2f}") if "insert" in seconds else ""
    peers = [seconds[name] for name in ("dbos", "absurd") if name in seconds]
    of_peer = f"**{against(min(peers), '{:.1f}x')}**" if peers else ""
    return [title, *map(shown, NAMES), of_limit, of_peer]


def _calls(clients: _Clients, urls: Urls, rounds: int) -> Iterator[list[str]]:
    samples = defaultdict(list)
    for warmed_up in range(rounds + 1):
        for name in NAMES:
            arguments = (repeat(given, _CLIENTS) for given in (name, urls[name], _CALLS))
            times = clients.pool.map(processes.dispatch_and_signal, *arguments)
            slowest = [max(column) for column in zip(*times, strict=True)]
            samples[name] += [slowest] if warmed_up else []
    for column, what in enumerate(("dispatches", "signals")):
        medians = {name: statistics.median(s[column] for s in samples[name]) for name in NAMES}
        yield _row(f"{what} from {_CLIENTS} processes", medians, _CLIENTS * _CALLS)


def _work(workers: dict[str, Executor], urls: Urls, rounds: int) -> Iterator[list[str]]:
    for workload in EXPECTED:
        samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for warmed_up in range(rounds + 1):
            for name in NAMES:
                ways = workers[name].submit(processes.measure, name, urls[name], workload).result()
                for way, times in ways.items() if warmed_up else ():
                    samples[name][way] += times
        best = {name: min(map(statistics.median, ways.values())) for name, ways in samples.items()}
        yield _row(_TITLES[workload], best, _COUNTS.get(workload))


def _steps_a_second(workers: Executor, url: str) -> float:
    with Engine(url, [short]) as engine:
        ids = engine.dispatch_many(NewRun(short, {"n": 0}) for _ in range(_BACKLOG))
        seconds, _ = timed(lambda: list(workers.map(processes.work_off, repeat(url, _WORKERS))))
        if {engine.result(run, timeout=0)["n"] for run in ids[::10]} != {STEPS}:
            raise AssertionError("a run gave a wrong result")
        if engine.list_workflows(name=short.definition.plan.name, status="running"):
            raise AssertionError("a run was left unfinished")
    return _BACKLOG * STEPS / seconds


def _beside_signals(clients: _Clients, url: str, rounds: int) -> list[str]:
    alone, beside, signals = [], [], []
    with ProcessPoolExecutor(_WORKERS, multiprocessing.get_context("spawn")) as workers:
        _steps_a_second(workers, url)
        for _ in range(rounds):
            alone.append(_steps_a_second(workers, url))
            clients.stop.clear()
            clients.signalling.clear()
            sending = clients.pool.map(processes.signal_until_stopped, repeat(url, _CLIENTS))
            try:
                clients.signalling.wait(60)
                beside.append(_steps_a_second(workers, url))
            finally:
                clients.stop.set()
            signals.append(sum(sending))
    rates = [statistics.median(samples) for samples in (alone, beside, signals)]
    return [*(f"{rate:,.0f}/s" for rate in rates), f"**{rates[1] / rates[0]:.2f}**"]


def main(stores: Stores, quick: bool) -> None:
    rounds, clients = 1 if quick else 5, _Clients()
    with ExitStack() as stack:
        server = stack.enter_context(postgres.Server(postgres.find_binaries()))
        server.stop()
        server.start("-c commit_delay=2000 -c commit_siblings=0")
        slow = Stores(stores.folder, server.url)
        urls = {name: stack.enter_context(_distant(slow)) for name in NAMES}
        workers = {name: stack.enter_context(fresh_process()) for name in NAMES}
        for name in NAMES:
            workers[name].submit(processes.prepare, name, urls[name]).result()
        stack.enter_context(clients.pool)
        print_table(
            f"Deployed, beside dbos {version('dbos')} and absurd-sdk {version('absurd-sdk')}",
            [
                "workload",
                "INSERT",
                "DBOS",
                "Absurd",
                "builder",
                "function",
                "of the limit",
                "against the faster",
            ],
            chain(_calls(clients, urls, rounds), _work(workers, urls, rounds)),
        )
        for worker in workers.values():
            worker.submit(processes.leave).result()
            worker.shutdown()
        print_table(
            f"Steps of {_WORKERS} workers beside {_CLIENTS} signalling processes",
            ["alone", "beside them", "signals", "of their rate alone"],
            [_beside_signals(clients, urls["sagafold"], rounds)],
        )
