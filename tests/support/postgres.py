"""A throwaway PostgreSQL server and pooler, from the local binaries."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote, urlencode


def find_binaries():
    """Debian keeps the server's programs off the PATH."""
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[4])
    )
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


class Server:
    """Listens only on a socket in its own folder, unless `start` is given other settings."""

    def __init__(self, binaries, *, fsync=True):
        self.binaries, self.fsync = binaries, fsync
        self.folder = Path(tempfile.mkdtemp(prefix="sagafold-pg-"))
        self.data = self.folder / "data"
        self.user = _unprivileged_owner(self.folder)
        self.url = f"postgresql://sagafold@/postgres?host={quote(str(self.folder), safe='')}"
        self.host_env = {
            "PERSISTENCE_MODULE": "eventsourcing.postgres",
            "POSTGRES_DBNAME": "postgres",
            "POSTGRES_HOST": str(self.folder),
            "POSTGRES_PORT": os.environ.get("PGPORT", "5432"),
            "POSTGRES_USER": "sagafold",
            "POSTGRES_PASSWORD": "unused",
        }

    def _run(self, program, *arguments):
        command = [str(self.binaries / program), "-D", str(self.data), *arguments]
        done = subprocess.run(
            command, user=self.user, cwd=self.folder, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")

    @property
    def is_running(self):
        return (self.data / "postmaster.pid").exists()

    def start(self, settings=""):
        options = f"-c listen_addresses='' -c max_connections=200 -k {self.folder} {settings}"
        options += "" if self.fsync else " -c fsync=off -c full_page_writes=off"
        self._run("pg_ctl", "-w", "-l", str(self.folder / "log"), "-o", options, "start")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "-w", "-m", mode, "stop")

    def restart(self, mode="immediate"):
        self.stop(mode)
        self.start()

    def restart_as_standby(self):
        self.stop()
        (self.data / "standby.signal").touch()
        self.start()

    def promote(self):
        self._run("pg_ctl", "-w", "promote")

    def add_user(self, name, password):
        """One who must give a password."""
        import psycopg
        from psycopg.sql import SQL, Identifier

        rules = self.data / "pg_hba.conf"
        rules.write_text(f"local all {name} scram-sha-256\n{rules.read_text()}")
        creation = SQL("CREATE ROLE {} LOGIN SUPERUSER PASSWORD {}")
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(creation.format(Identifier(name), password))
        self.restart("fast")  # A reload would return before it took effect.

    def __enter__(self):
        self._run("initdb", "-U", "sagafold", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        if self.is_running:
            self.stop("immediate")
        shutil.rmtree(self.folder)


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


class Pooler:
    """pgbouncer in transaction mode, with `size` connections to the server of `url`.

    Its own `url` reaches the same database through it. That can have no `options`, so a test
    takes a database of its own where it would take a schema.
    """

    def __init__(self, url, size=4):
        from psycopg.conninfo import conninfo_to_dict

        parts = conninfo_to_dict(url)
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="sagafold-pooler-")), free_port()
        self.url = moved_to(url, self.port)
        kept = ("host", "port", "user", "password")
        server = " ".join(f"{name}={parts[name]}" for name in kept if name in parts)
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = {server}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {size}\n"
            "max_client_conn = 500\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )

    def __enter__(self):
        user = _unprivileged_owner(self.folder)
        with (self.folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [find_pgbouncer(), "pgbouncer.ini"], user=user, cwd=self.folder, stderr=log
            )
        while self._process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.01)
        raise RuntimeError(f"pgbouncer failed: {(self.folder / 'log').read_text()}")

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder)


def _unprivileged_owner(folder):
    """PostgreSQL and pgbouncer refuse to run as root."""
    if os.geteuid() != 0:
        return None
    shutil.chown(folder, "nobody")
    return "nobody"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def changed(url, **changes):
    """The URL, with some of libpq's parameters replaced."""
    from psycopg.conninfo import conninfo_to_dict

    return f"postgresql://?{urlencode(conninfo_to_dict(url) | changes, quote_via=quote)}"


def moved_to(url, port):
    return changed(url, host="127.0.0.1", port=port)


def fresh_database(url, options=""):
    """A URL of a new, empty database on the same server. Returns it and the database's name."""
    import psycopg

    name = f"test_{os.urandom(6).hex()}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} {options}")
    return changed(url, dbname=name), name


def drop_database(url, name):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def fresh_schema(url):
    """A URL whose tables go in a new, empty schema. Returns it and the schema's name."""
    import psycopg

    schema = f"test_{os.urandom(6).hex()}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return in_schema(url, schema), schema


def in_schema(url, schema):
    return f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}"
