"""The whole URL is honoured, and its password goes nowhere else."""

import logging
import shutil
import subprocess
import traceback
from urllib.parse import quote

import pytest

from sagafold import Engine, StoreError, StoreUnavailable
from tests.connections.flows import QUICK
from tests.support.postgres import Server, free_port
from tests.support.processes import eventually

SECRET = "s3cr3t"
PASSWORD = f"{SECRET}@/:?#% é'\\&={SECRET}"


@pytest.fixture(scope="session")
def folder(_own_server):
    _own_server.add_user("guarded", PASSWORD)
    return quote(str(_own_server.folder), safe="")


@pytest.fixture(autouse=True)
def _nothing_logs_the_password(caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    yield
    formatter = logging.Formatter()
    assert SECRET not in "".join(map(formatter.format, caplog.get_records("call")))


def all_that_is_told(error):
    """Its traceback, and also the errors behind it that a traceback would leave out."""
    told = "".join(traceback.format_exception(error))
    while error := error.__cause__ or error.__context__:
        told += repr(error)
    return told


def refusal(url):
    with pytest.raises(StoreError) as raised:
        Engine(url)
    assert SECRET not in all_that_is_told(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://guarded:{password}@{folder}/postgres?application_name=shop",
        "postgres:///postgres?host={folder}&user=guarded&password={password}&application_name=shop",
    ],
)
def test_a_socket_directory_an_escaped_password_and_options_are_honoured(form, folder, open_engine):
    engine = open_engine(form.format(folder=folder, password=quote(PASSWORD, safe="")))
    assert "pid" in engine.run(QUICK)
    session = engine.parts.store.query(
        "SELECT current_user::text, current_setting('application_name')"
    )
    assert session == [("guarded", "shop")]
    assert SECRET not in repr((engine, engine.parts.store.description, engine.workers()))


def test_a_wrong_password_is_reported_and_not_repeated(folder):
    message = refusal(f"postgresql://guarded:{SECRET}-wrong@{folder}/postgres")
    assert "password authentication failed" in message


@pytest.mark.parametrize(
    "password", ["{0}@{0}", "{0}/{0}", "{0}%zz{0}", "{0}%00{0}", "123/{0}", "{0}/?{0}", "{0}%ff"]
)
def test_a_password_that_is_not_escaped_is_not_repeated(password, folder):
    url = f"postgresql://guarded:{password.format(SECRET)}@{folder}/postgres"
    assert "percent-encode" in refusal(url)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://guarded:{secret}@{folder}/postgres?no_such_option=1", "unknown option"),
        ("postgresql://guarded:{secret}@{folder}/postgres?sslmode=sometimes", "invalid sslmode"),
        ("postgresql://guarded:{secret}@{folder}%2Fmissing/postgres", "cannot connect"),
        ("postgresql+psycopg://guarded:{secret}@{folder}/postgres", "not a store URL"),
        ("host={folder} user=guarded password={secret}", "not a store URL"),
    ],
)
def test_a_mistake_elsewhere_in_the_url_is_named_without_the_password(url, cause, folder):
    assert cause in refusal(url.format(secret=SECRET, folder=folder))


def test_an_outage_is_logged_without_the_password(server, folder, open_engine, caplog):
    engine = open_engine(f"postgresql://guarded:{quote(PASSWORD, safe='')}@{folder}/postgres")
    engine.start()
    server.stop("immediate")

    eventually(lambda: "waiting for the store" in caplog.text)
    with pytest.raises(StoreUnavailable) as raised:
        engine.dispatch(QUICK)
    assert SECRET not in all_that_is_told(raised.value)


def test_sslmode_is_honoured(server, open_engine):
    """libpq ignores it on a socket, so the server listens on loopback, without TLS."""
    port = free_port()
    server.stop()
    server.start(f"-c listen_addresses=127.0.0.1 -c port={port}")
    try:
        url = f"postgresql://sagafold:{SECRET}@127.0.0.1:{port}/postgres?sslmode="
        assert "SSL was required" in refusal(url + "require")
        open_engine(url + "disable").close()
    finally:
        server.stop()


def make_certificate(server, name):
    key, certificate = server.folder / f"{name}.key", server.folder / f"{name}.crt"
    request = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    files = ["-subj", "/CN=db.test", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    key.chmod(0o600)
    if server.user:
        shutil.chown(key, server.user)
    return key, certificate


def test_verify_full_checks_the_certificate_and_the_name(server, open_engine):
    port, (key, certificate) = free_port(), make_certificate(server, "server")
    _, other_certificate = make_certificate(server, "other")
    server.stop()
    server.start(
        f"-c listen_addresses=127.0.0.1 -c port={port} -c ssl=on "
        f"-c ssl_key_file={key} -c ssl_cert_file={certificate}"
    )

    def url(name, root):
        options = f"hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert={root}"
        return f"postgresql://sagafold:{SECRET}@{name}:{port}/postgres?{options}"

    try:
        assert "does not match host name" in refusal(url("other.test", certificate))
        assert "certificate verify failed" in refusal(url("db.test", other_certificate))
        with open_engine(url("db.test", certificate), schema="over_tls") as engine:
            assert "pid" in engine.run(QUICK)
            secured = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
            assert engine.parts.store.query(secured) == [(True,)]
    finally:
        server.stop()


def test_a_replica_can_be_read_and_refuses_writes_until_it_is_promoted(
    postgres_binaries, open_engine
):
    with Server(postgres_binaries) as server:
        with Engine(server.url) as engine:
            workflow_id = engine.dispatch(QUICK)
        server.restart_as_standby()
        engine = open_engine(server.url)

        assert engine.workflow_status(workflow_id).status == "running"
        for write in (
            lambda: engine.dispatch(QUICK),
            lambda: engine.run(QUICK),
            lambda: engine.pause_workflow(workflow_id),
            lambda: engine.hold("quick"),
        ):
            with pytest.raises(StoreUnavailable, match="is read-only") as raised:
                write()
            assert "may or may not" not in str(raised.value)

        engine.start()
        server.promote()
        assert "pid" in engine.result(workflow_id, timeout=60)
        engine.close()
