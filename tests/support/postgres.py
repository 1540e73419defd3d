"""A throwaway PostgreSQL server, from the local binaries."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote


def find_binaries():
    """Debian keeps the server's programs off the PATH."""
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[4])
    )
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


class Server:
    """Listens only on a socket in its own folder, unless `start` is given other settings."""

    def __init__(self, binaries):
        self.binaries = binaries
        self.folder = Path(tempfile.mkdtemp(prefix="sagafold-pg-"))
        self.data = self.folder / "data"
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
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
        self._run("pg_ctl", "-w", "-l", str(self.folder / "log"), "-o", options, "start")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "-w", "-m", mode, "stop")

    def restart(self, mode="immediate"):
        self.stop(mode)
        self.start()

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


def fresh_schema(url):
    """A URL whose tables go in a new, empty schema. Returns it and the schema's name."""
    import psycopg

    schema = f"test_{os.urandom(6).hex()}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}", schema


def drop_schema(url, schema):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA {schema} CASCADE")
