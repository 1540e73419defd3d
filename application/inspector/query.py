"""Reading a query string or a form, and writing links that keep it."""

import re
from datetime import datetime
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

from sagafold.api.parsing import parse_time
from sagafold.domain.errors import InvalidArgument

_LONGEST_TRAIL = 40


class Query:
    def __init__(self, given: QueryParams) -> None:
        self._all = given
        self.given = {name: value for name, value in given.multi_items() if value}

    def text(self, name: str) -> str | None:
        return self.given.get(name)

    def lines(self, name: str) -> list[str]:
        """Every line of every field of that name."""
        lines = (line for text in self._all.getlist(name) for line in re.split("\r?\n", text))
        return sorted(set(filter(None, lines)))

    def number(self, name: str) -> int | None:
        text = self.text(name)
        if text is not None and not re.fullmatch("[0-9]{1,18}", text):
            raise InvalidArgument(f"{name} must be a whole number, not {text!r:.80}")
        return None if text is None else int(text)

    def choice(self, name: str, *choices: str) -> str | None:
        text = self.text(name)
        if text is not None and text not in choices:
            raise InvalidArgument(f"{name} must be one of {', '.join(choices)}; not {text!r:.80}")
        return text

    def moment(self, name: str) -> datetime | None:
        return parse_time(self.text(name), name)

    def adding(self, name: str, value: object) -> "Query":
        return Query(QueryParams([*self._all.multi_items(), (name, str(value))]))

    def link(self, **changes: object) -> str:
        """This page with some parameters changed. None removes one."""
        kept = [pair for pair in self._all.multi_items() if pair[1] and pair[0] not in changes]
        return "?" + urlencode([*kept, *(pair for pair in changes.items() if pair[1] is not None)])

    def unpaged(self, **changes: object) -> str:
        return self.link(cursor=None, trail=None, **changes)

    def older(self, cursor: str) -> str:
        """A cursor leads only to older rows, so the link keeps those of the pages before it."""
        trail = [*self._trail(), self.text("cursor")][-_LONGEST_TRAIL:]
        return self.link(cursor=cursor, trail=".".join(filter(None, trail)) or None)

    def newer(self) -> str:
        *trail, cursor = self._trail() or [""]
        return self.link(cursor=cursor or None, trail=".".join(trail) or None)

    def _trail(self) -> list[str]:
        return self.given["trail"].split(".") if "trail" in self.given else []
