import gc
import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from sagafold import Engine
from sagafold.testing import ManualClock
from tests.support import postgres
from tests.support.by_hand import ByHand
from tests.support.calls import Calls
from tests.support.mendable import Shop
from tests.support.processes import Processes
from tests.support.scratch import keep_files_in_memory
from tests.support.shop import Service
from tests.support.sizes import SIZE
from tests.support.some_faults import scenario_with_some_faults
from tests.support.world import World

HERE = Path(__file__).parent
WAITING = {
    HERE / "chaos/test_chaos.py",
    HERE / "chaos/test_exactly_once.py",
    HERE / "connections/test_forks.py",
    HERE / "connections/test_settings.py",
    HERE / "connections/test_silence.py",
    HERE / "histories/test_released_formats.py",
    HERE / "limits/test_under_kills.py",
    HERE / "recovery/test_crashes.py",
    HERE / "recovery/test_leases.py",
    HERE / "recovery/test_outages.py",
    HERE / "recovery/test_timeouts.py",
    HERE / "transactions/test_steps.py",
}
"""They spend most of their time waiting for a lease, a lock or a timeout."""

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("random", settings.get_profile("seeded"), derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

# Hundreds of tests start Python afresh, and each would compile every library again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

if SIZE == "quick":
    keep_files_in_memory()

# `nohup` and a shell's `&` can start us with Ctrl-C ignored, and every child would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_auto_num_workers(config):
    """One file runs in this process. Many tests wait, so one more worker keeps the cores busy."""
    files = {argument.partition("::")[0] for argument in config.args}
    if config.option.usepdb or (len(files) == 1 and files.pop().endswith(".py")):
        return 0
    return min(os.cpu_count() or 1, 10) + 1


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Workers begin at different folders, so that in a first run each file is compiled once."""
    report = yield
    if (worker := getattr(collector.config, "workerinput", None)) and collector.path == HERE:
        number = int(worker["workerid"].removeprefix("gw"))
        first = len(report.result) * number // worker["workercount"]
        report.result = report.result[first:] + report.result[:first]
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Workers must agree on the order. The first gets the tests that wait, so that the others
    seldom do."""
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: (item.path not in WAITING, item.path))


def pytest_collection_finish():
    """Or each collection of garbage would walk every test and library."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("SAGAFOLD_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"no test may be skipped: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _no_ambient_store(monkeypatch):
    monkeypatch.delenv("SAGAFOLD_DB", raising=False)


@pytest.fixture(scope="session")
def postgres_binaries():
    binaries = postgres.find_binaries()
    if binaries is None:
        pytest.skip("PostgreSQL's initdb is not installed")
    return binaries


@pytest.fixture(scope="session")
def postgres_server_url(request):
    if url := os.environ.get("SAGAFOLD_TEST_POSTGRES"):
        yield url
    elif postgres.find_binaries() is None:
        pytest.skip("PostgreSQL's initdb is not installed, and SAGAFOLD_TEST_POSTGRES is not set")
    else:
        with postgres.Server(postgres.find_binaries(), fsync=False) as server:
            yield server.url


@pytest.fixture(scope="session")
def schemas(postgres_server_url):
    from tests.support.schemas import Schemas  # It needs psycopg, which SQLite's tests do not.

    with closing(Schemas(postgres_server_url)) as made:
        yield made


@pytest.fixture
def _furnishers():
    """By URL, what gives a schema its tables more quickly than an engine would."""
    return {}


@pytest.fixture
def postgres_url(schemas, _furnishers):
    url = schemas.create()
    _furnishers[url] = schemas.furnish
    yield url
    schemas.remove(url)


@pytest.fixture
def database_url(postgres_server_url):
    """A whole PostgreSQL database of the test's own. It takes longer to make than a schema."""
    url, name = postgres.fresh_database(postgres_server_url)
    yield url
    postgres.drop_database(postgres_server_url, name)


@pytest.fixture
def pooled_url(database_url):
    """The same database, through pgbouncer in transaction mode."""
    if postgres.find_pgbouncer() is None:
        pytest.skip("pgbouncer is not installed")
    with postgres.Pooler(database_url) as pooler:
        yield pooler.url


@pytest.fixture(scope="session")
def _own_server(postgres_binaries):
    with postgres.Server(postgres_binaries, fsync=False) as server:
        yield server


@pytest.fixture
def server(_own_server):
    """A server that the test may stop."""
    yield _own_server
    if not _own_server.is_running:
        _own_server.start()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture
def memory_url():
    return "memory://"


@pytest.fixture(params=["sqlite", "postgres"])
def durable_url(request):
    """An empty store that several engines or processes can share."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def url(request):
    """An empty store, of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def open_engine(clock, _furnishers):
    """Opens engines on the test's clock, and closes them afterwards.

    On PostgreSQL it may lend them ready tables. To test how those are made, call `Engine` itself.
    """
    opened = []

    def open_one(store="memory://", workflows=(), **options):
        is_plain = isinstance(store, str) and not options.keys() & {"cipher", "create", "schema"}
        if is_plain and (furnish := _furnishers.pop(store, None)):
            furnish(store)
        opened.append(Engine(store, workflows, **{"clock": clock, **options}))
        return opened[-1]

    yield open_one
    for engine in opened:
        engine.close()


@pytest.fixture
def engine(url, open_engine):
    """An engine on each kind of store in turn."""
    return open_engine(url)


@pytest.fixture
def memory(open_engine):
    return open_engine()


@pytest.fixture
def processes():
    with Processes() as started:
        yield started


@pytest.fixture
def calls():
    return Calls()


@pytest.fixture
def by_hand():
    """Starts a workflow whose handlers return only when the test lets them."""
    made = []

    def start(workflow, state=None):
        made.append(ByHand(workflow))
        made[-1].start(state)
        return made[-1]

    yield start
    for bench in made:
        bench.close()


@pytest.fixture
def world():
    return World()


@pytest.fixture
def charge():
    return Service("charge")


@pytest.fixture
def ship():
    return Service("ship")


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def some_faults(request, monkeypatch):
    """In a quick run, `check_saga` tries only a sample of the faults."""
    if SIZE == "quick":
        sampling = scenario_with_some_faults(request.node.name)
        monkeypatch.setattr("sagafold.testing.check.Scenario", sampling)
