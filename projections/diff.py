"""The difference between two states."""

from dataclasses import dataclass
from typing import Any

from sagafold.domain.state import State
from sagafold.domain.values import decode


@dataclass(frozen=True)
class StateDiff:
    added: dict[str, Any]
    changed: dict[str, tuple[Any, Any]]
    """Each key's value before, and after."""
    removed: dict[str, Any]

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed)


def diff(before: State, after: State) -> StateDiff:
    return StateDiff(
        added={key: decode(text) for key, text in after.items() if key not in before},
        changed={
            key: (decode(before[key]), decode(text))
            for key, text in after.items()
            if before.get(key, text) != text
        },
        removed={key: decode(text) for key, text in before.items() if key not in after},
    )
