"""Reading a page's query string, and writing links that keep it."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import urlencode

from sagafold.domain.errors import InvalidArgument


class Query:
    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = {name: value for name, value in given.items() if value}

    def text(self, name: str) -> str | None:
        return self.given.get(name)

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
        text = self.text(name)
        try:
            moment = None if text is None else datetime.fromisoformat(text)
        except ValueError:
            raise InvalidArgument(
                f"{name} must be a time such as 2030-01-31T09:00, not {text!r:.80}"
            ) from None
        return moment and moment.replace(tzinfo=moment.tzinfo or UTC)

    def link(self, **changes: object) -> str:
        """This page with some parameters changed. None removes one."""
        merged = {**self.given, **changes}
        return "?" + urlencode({name: value for name, value in merged.items() if value is not None})
