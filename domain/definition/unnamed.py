"""Handlers that have no name but their place, which a deploy can give to other code.

Such a handler is known by a fingerprint of its code. A run waits for a build that has that code.
"""

import re
import zlib
from collections.abc import Collection, Iterator
from types import CodeType
from typing import Any

from sagafold.domain.definition.handlers import Binding, name_of, without_partials
from sagafold.domain.definition.plan import Plan

STEMS = "step|parallel|for_each|delay|wait_for_workflows?"
"""How the name of a step that goes by its number begins, as a pattern."""
_NAMED_BY_PLACE = re.compile(rf"({STEMS})(_\d+)+(/|$)")
_MARK = "\x1f"
"""It parts a name from a fingerprint in a need. No name can have it."""


def fingerprints(
    step: str, bindings: dict[str, Binding], *, named: bool
) -> Iterator[tuple[str, int]]:
    """For one step's handlers. A lambda among the branches has only its place, in any group."""
    for name, binding in bindings.items():
        owner, _, role = name.partition("/")
        group, _, place = owner.rpartition("_")
        is_branch = group == step and place.isdigit() and owner in bindings
        if is_branch:
            has_name = name_of(bindings[owner].target) is not None
        else:
            has_name = named or not _NAMED_BY_PLACE.match(name)
        if not has_name:
            yield name, zlib.crc32(ascii((role, _identity(binding.target))).encode())


def _identity(target: Any) -> object:
    return name_of(target) or _body(getattr(without_partials(target), "__code__", None))


def _body(part: object) -> object:
    """What a lambda does, without where it stands in its file."""
    if isinstance(part, CodeType):
        return part.co_code, part.co_names, part.co_freevars, [*map(_body, part.co_consts)]
    return sorted(map(ascii, part)) if isinstance(part, frozenset) else part


def need_of(plan: Plan, handler: str) -> str:
    """What a worker must have to run a handler of `plan`. Lanes and leases list these."""
    return _needs(plan)[0].get(handler, handler) if plan.fingerprints else handler


def needs_of(plan: Plan, handlers: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(need_of(plan, name) for name in handlers) if plan.fingerprints else handlers


def handler_of(need: str) -> str:
    return need.partition(_MARK)[0]


def place_for(plan: Plan, need: str) -> str:
    """The name under which `plan` would bind the code for `need`, or "" if it has other code."""
    name, mark, code = need.rpartition(_MARK)
    needs, places = _needs(plan)
    if not mark:
        return need
    # Whoever gives a step that place as its `name=` says that it is the same step.
    return places.get(code) or ("" if name in needs else name)


def is_offered(need: str, offers: Collection[str]) -> bool:
    """Whether a worker that lists `offers` has the code for `need`."""
    name, mark, code = need.rpartition(_MARK)
    if not mark:
        return need in offers
    return name in offers or any(offer.endswith(mark + code) for offer in offers)


def _needs(plan: Plan) -> tuple[dict[str, str], dict[str, str]]:
    """The need of each such handler, and the handler of each code. They are kept on the plan."""
    if (found := vars(plan).get("_unnamed_needs")) is None:
        alike: dict[int, list[str]] = {}
        for name, fingerprint in plan.fingerprints:
            alike.setdefault(fingerprint, []).append(name)
        places = {}
        for fingerprint, names in alike.items():
            # Twins may hold different values, so they match only if none of them has moved.
            together = zlib.crc32(ascii(names).encode()) if len(names) > 1 else 0
            for index, name in enumerate(names):
                places[f"{fingerprint:x}.{together:x}.{index}"] = name
        needs = {name: f"{name}{_MARK}{code}" for code, name in places.items()}
        found = vars(plan)["_unnamed_needs"] = needs, places
    return found
