import pytest

from tests.chaos.run import run_chaos
from tests.support import postgres
from tests.support.sizes import SIZE, sized

long_run = pytest.mark.skipif(SIZE == "quick", reason="a long run, for SAGAFOLD_TEST_SIZE=full")


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("store", "hosted"),
    [
        pytest.param("sqlite", False, id="sqlite-standalone", marks=long_run),
        pytest.param("sqlite", True, id="sqlite-hosted"),
        pytest.param("postgres", False, id="postgres-standalone"),
        pytest.param("postgres", True, id="postgres-hosted", marks=long_run),
    ],
)
def test_sagas_settle_correctly_under_kills_freezes_commands_and_restarts(store, hosted, request):
    if store == "postgres":
        request.getfixturevalue("postgres_binaries")
    report = run_chaos(store, seed=1, sagas=sized(48, 72), workers=sized(3, 4), hosted=hosted)

    assert report.violations == []
    happened = ["kills", "freezes", "execution_interrupted", "effects: undo", "ended completed"]
    happened += ["acknowledged: workflow_cancelled", "acknowledged: workflow_rewound", "functions"]
    happened += ["restarts of PostgreSQL"] * (store == "postgres")
    happened += ["changes to the host's accounts"] * hosted
    assert [what for what in happened if not report.counts[what]] == []


@long_run
@pytest.mark.timeout(300)
def test_so_they_do_behind_a_pooler_and_a_link_that_goes_silent(postgres_binaries):
    if postgres.find_pgbouncer() is None:
        pytest.skip("pgbouncer is not installed")
    report = run_chaos("deployed", seed=1, sagas=32, workers=3)

    assert report.violations == []
    happened = ["kills", "freezes", "restarts of PostgreSQL", "silences of the link"]
    happened += ["changes in steps' SQL", "events given to the subscriber", "ended completed"]
    endings = ("committed", "rolled back", "committed late")
    happened += [f"callers' transactions: {ending}" for ending in endings]
    assert [what for what in happened if not report.counts[what]] == []
