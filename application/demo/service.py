"""A fake billing service, which keeps its records in memory and reports every call."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["user", "subscription", "charge"]
DECLINED_CARD = "4000 0002"
_PREFIXES = {"user": "usr", "subscription": "sub", "charge": "chg"}


class CardDeclined(Exception):
    pass


@dataclass(frozen=True)
class Record:
    id: str
    kind: Kind
    label: str


@dataclass(frozen=True)
class Call:
    outcome: Literal["created", "removed", "refused"]
    record: Record


class Service:
    def __init__(self, latency: float, report: Callable[[Call], None]) -> None:
        self.records: dict[str, Record] = {}
        self._latency, self._report = latency, report
        self._issued: Counter[Kind] = Counter()
        self._by_key: dict[str, str] = {}

    def create(self, kind: Kind, label: str, key: str) -> str:
        """Like a real service, it answers a repeated idempotency key with the first record."""
        time.sleep(self._latency)
        if key not in self._by_key:
            self._issued[kind] += 1
            record = Record(f"{_PREFIXES[kind]}_{self._issued[kind]}", kind, label)
            self.records[record.id], self._by_key[key] = record, record.id
            self._report(Call("created", record))
        return self._by_key[key]

    def charge(self, card: str, label: str, key: str) -> str:
        if card == DECLINED_CARD:
            time.sleep(self._latency)
            self._report(Call("refused", Record("", "charge", label)))
            raise CardDeclined(f"the card {card} was declined")
        return self.create("charge", label, key)

    def remove(self, record_id: str) -> None:
        time.sleep(self._latency)
        if record := self.records.pop(record_id, None):
            self._report(Call("removed", record))
