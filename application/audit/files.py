"""Writing exports and checkpoints."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from sagafold.domain.errors import InvalidArgument
from sagafold.infrastructure.sqlite.store import SQLiteStore
from sagafold.infrastructure.store import Store

FilePath = str | os.PathLike[str]


def path_of(given: object) -> Path:
    with suppress(UnicodeError):
        if isinstance(given, str | os.PathLike) and b"\0" not in os.fsencode(given):
            return Path(given)
    raise InvalidArgument(f"{given!r:.80} is not a file's path")


@contextmanager
def replacing(given: FilePath, store: Store) -> Iterator[TextIO]:
    """The file appears whole or not at all, and only its owner can read it."""
    path = path_of(given).resolve()
    if isinstance(store, SQLiteStore) and store.path:
        database = store.path.resolve()
        if str(path) in (f"{database}{suffix}" for suffix in ("", "-wal", "-shm")):
            raise InvalidArgument(f"{given} is the store itself; write to another file")
    try:
        if path.exists() and not path.is_file():
            raise InvalidArgument(f"cannot write {given}: it is not a plain file")
        with tempfile.TemporaryDirectory(prefix=".sagafold-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.touch(mode=0o600)
            with draft.open("w", encoding="utf-8", newline="\n") as out:
                yield out
                out.flush()
                os.fsync(out.fileno())
            draft.replace(path)
    except OSError as error:
        raise InvalidArgument(f"cannot write {given}: {error.strerror}") from None
