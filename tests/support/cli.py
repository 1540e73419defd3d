"""Running the `sagafold` command from a test."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from sagafold.cli import run

EXECUTABLE = str(Path(sys.executable).with_name("sagafold"))


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The message of a command that was refused, which is one line and nothing else."""
        assert self.code != 0, self.out
        assert (self.out, self.err.count("\n")) == ("", 1), self
        return self.err


def sagafold(*words, stdin=""):
    """Run one command line in this process."""
    out, err = io.StringIO(), io.StringIO()
    typed = io.TextIOWrapper(io.BytesIO(stdin if isinstance(stdin, bytes) else stdin.encode()))
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(sys, "stdin", typed),
    ):
        code = run([str(word) for word in words])
    return Outcome(code, out.getvalue(), err.getvalue())
