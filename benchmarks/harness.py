"""What the benchmarks share: stores, timing, fresh processes and tables."""

import multiprocessing
import os
import platform
import resource
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tests.support import postgres

T = TypeVar("T")
KINDS = ("SQLite", "PostgreSQL")


class Stores:
    """Makes empty stores: files in one folder, and databases on one throwaway server."""

    def __init__(self, folder: Path, server_url: str) -> None:
        self.folder, self._server_url = folder, server_url

    def new(self, kind: str) -> str:
        name = f"bench_{os.urandom(4).hex()}"
        if kind == "SQLite":
            return f"sqlite:///{self.folder / name}.db"
        import psycopg

        with psycopg.connect(self._server_url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._server_url.replace("@/postgres", f"@/{name}")


@contextmanager
def throwaway_stores() -> Iterator[Stores]:
    binaries = postgres.find_binaries()
    if binaries is None:
        raise SystemExit("the benchmarks need PostgreSQL's server programs; install `postgresql`")
    with tempfile.TemporaryDirectory() as folder, postgres.Server(binaries) as server:
        yield Stores(Path(folder), server.url)


def timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def median_time(work: Callable[[], object], repeats: int) -> float:
    return statistics.median(timed(work)[0] for _ in range(repeats))


def fresh_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def memory_now() -> float:
    """This process's peak so far, in MiB."""
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, `ru_maxrss` includes the parent's.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def forget_peak() -> None:
    """Start `memory_now` afresh. Only Linux can."""
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")


def _with_peak(work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    return work(*arguments), memory_now()


def apart(work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """`work`'s result from a process of its own, and that process's peak memory in MiB."""
    with fresh_process() as process:
        return process.submit(_with_peak, work, *arguments).result()


def sqlite_bytes(url: str) -> int:
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count"
        return connection.execute(f"{used}, pragma_freelist_count, pragma_page_size").fetchone()[0]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def describe_machine(folder: Path) -> str:
    with (folder / "sync").open("wb", buffering=0) as file:
        file.write(bytes(4096))

        def sync() -> None:
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            os.fsync(file.fileno())

        sync_time = median_time(sync, 200)
    return (
        f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}; a disk sync takes {sync_time * 1e6:.0f} µs."
    )
