"""A long run's largest collections, as a snapshot holds them.

Most commands touch only the latest entries, so the older ones stay packed until one is asked for.
Each class passes for the list or the dict that it stands for, as far as the domain uses those.
"""

import zlib
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from sagafold.domain.errors import StoreError

T = TypeVar("T")
LATEST = 256
"""How many entries are left unpacked."""


class Older(Struct, array_like=True):
    data: bytes
    count: int
    highest: int | str = 0
    """Of a dict's keys."""


def pack(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def unpack(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(zlib.decompress(data), type=kind)
    except (zlib.error, msgspec.MsgspecError) as error:
        raise StoreError(f"a snapshot is damaged ({error}); run `sagafold rebuild`") from error


def split(entries: Any) -> tuple[Older | None, Any]:
    """The older entries of a list or a dict, packed, and the latest as they are."""
    count = max(len(entries) - LATEST, 0)
    if isinstance(entries, list | PackedList):
        return Older(pack(entries[:count]), count) if count else None, entries[count:]
    rest = iter(entries.items())
    older = dict(islice(rest, count))
    return Older(pack(older), count, max(older)) if count else None, dict(rest)


def join(older: Older, latest: Any, kind: Any) -> Any:
    """What stands for the list or the dict of type `kind` that was split."""
    return (PackedList if isinstance(latest, list) else PackedDict)(older, latest, kind)


class PackedList:
    """One thread may read a slice of it while another appends."""

    def __init__(self, older: Older, latest: list[Any], kind: type[list[Any]]) -> None:
        self._packed, self._latest, self._kind = older, latest, kind
        self.append = latest.append

    @cached_property
    def _older(self) -> list[Any]:
        return unpack(self._packed.data, self._kind)

    def __len__(self) -> int:
        return self._packed.count + len(self._latest)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        place = range(len(self))[index] - self._packed.count
        return self._latest[place] if place >= 0 else self._older[place]

    def __iter__(self) -> Iterator[Any]:
        return chain(self._older, self._latest)

    def __eq__(self, other: Any) -> bool:
        return list(self) == list(other)


class PackedDict:
    def __init__(self, older: Older, latest: dict[Any, Any], kind: Any) -> None:
        self._packed: Older | None = older
        self._entries, self._kind = latest, kind

    def _whole(self) -> dict[Any, Any]:
        if self._packed:
            self._entries = unpack(self._packed.data, self._kind) | self._entries
            self._packed = None
        return self._entries

    def _with(self, key: Any) -> dict[Any, Any]:
        """Entries that have `key` if any do."""
        packed, entries = self._packed, self._entries
        return self._whole() if packed and key not in entries and key <= packed.highest else entries

    def __getitem__(self, key: Any) -> Any:
        return self._with(key)[key]

    def get(self, key: Any, default: Any = None) -> Any:
        return self._with(key).get(key, default)

    def __contains__(self, key: Any) -> bool:
        return key in self._with(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._entries[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._whole()[key]

    def __len__(self) -> int:
        return len(self._whole())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._whole())

    def __eq__(self, other: Any) -> bool:
        return bool(other == self._whole())

    def __getattr__(self, name: str) -> Any:
        """A dict's other methods need all its entries."""
        return (
            getattr(self._whole(), name) if hasattr(dict, name) else super().__getattribute__(name)
        )
