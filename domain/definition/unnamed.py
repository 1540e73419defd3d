"""Finding the code of a step that has no name but its place, after the steps have moved."""

import re
import zlib
from functools import partial
from types import CodeType
from typing import Any

from sagafold.domain.definition.handlers import Binding, name_of
from sagafold.domain.definition.plan import Plan

_NAMED_BY_PLACE = re.compile(r"(step|parallel|for_each|delay|wait_for_workflows?)(_\d+)+(/|$)")


def fingerprints(bindings: dict[str, Binding]) -> tuple[tuple[str, int], ...]:
    return tuple(
        (name, zlib.crc32(ascii((name.partition("/")[2], _identity(binding.target))).encode()))
        for name, binding in bindings.items()
        if _NAMED_BY_PLACE.match(name)
    )


def _identity(target: Any) -> object:
    while isinstance(target, partial):
        target = target.func
    return name_of(target) or _body(getattr(target, "__code__", None))


def _body(part: object) -> object:
    """What a lambda does, without where it stands in its file."""
    if isinstance(part, CodeType):
        return part.co_code, part.co_names, part.co_freevars, [*map(_body, part.co_consts)]
    return sorted(map(ascii, part)) if isinstance(part, frozenset) else part


def place_now(stored: Plan, current: Plan, handler: str) -> str | None:
    """The name that `current` has for a stored run's handler, or None if that cannot be told."""
    old, new = stored.fingerprint_of, current.fingerprint_of
    if handler not in old or new.get(handler) == old[handler]:
        return handler
    arrived = {fingerprint for name, fingerprint in new.items() if old.get(name) != fingerprint}
    if old[handler] in arrived:
        places = [name for name, fingerprint in new.items() if fingerprint == old[handler]]
        return places[0] if len(places) == 1 else None
    # Its code is new. That is a fix where it stood, unless others show that steps have moved.
    others_moved = any(new.get(name) != code and code in arrived for name, code in old.items())
    return None if others_moved else handler
