import logging
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.support.cli import EXECUTABLE, sagafold


class Shop:
    """A folder with an application in it, and its store."""

    def __init__(self, url):
        self.url = url

    def app(self, *words, **options):
        """A command with the application's code, imported afresh as a new process would."""
        try:
            with mock.patch.object(logging.root, "handlers", []):
                return sagafold("--app", "shop:engine", *words, **options)
        finally:
            sys.modules.pop("shop", None)

    def db(self, *words, **options):
        """A command with none of the application's code."""
        return sagafold("--db", self.url, *words, **options)

    def dispatch(self, *words, **options):
        return self.app("dispatch", "--json", *words, **options).json["workflow_id"]

    def work(self, *words):
        worked = self.app("worker", "--until-idle", *words)
        assert worked.code == 0, worked.err
        return worked

    def run(self, *words):
        workflow_id = self.dispatch(*words)
        self.work()
        return workflow_id

    def status(self, workflow_id):
        return self.db("status", workflow_id, "--json").json

    @property
    def world(self):
        return Path("world").read_text().split() if Path("world").exists() else []


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (made := tmp_path / "folder").mkdir()
    monkeypatch.chdir(made)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return made


@pytest.fixture
def open_shop(folder, monkeypatch):
    def open_on(url):
        shutil.copy(Path(__file__).with_name("shop.py"), folder)
        monkeypatch.setenv("SHOP_DB", url)
        return Shop(url)

    return open_on


@pytest.fixture
def shop(open_shop, sqlite_url):
    return open_shop(sqlite_url)


@pytest.fixture
def spawn():
    """Starts the real command, and sees that it is gone afterwards."""
    started = []

    def start(*words):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen([EXECUTABLE, *words], text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
