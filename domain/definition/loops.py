"""Laying a loop's steps out among those of the workflow that holds it."""

import re
from dataclasses import replace as amend
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sagafold.domain.definition.bindings import Bindings
from sagafold.domain.definition.compile import Draft
from sagafold.domain.definition.plan import Guard, Loop, Plan
from sagafold.domain.definition.unnamed import STEMS
from sagafold.domain.errors import DefinitionError

_NUMBERED = re.compile(rf"({STEMS})_([0-9]+)")
_NAME_FIELDS = {"name", "handler", "condition", "reducer", "match", "payload_model"}


def append_loop(
    last: Draft | None, body: list[Draft], loop: Loop, when: str | None, code: Bindings
) -> Draft | None:
    """`when` names a condition for entering the loop at all."""
    if body[-1].step.loop:
        raise DefinitionError(
            f"the loop {loop.name!r} ends with another loop; add a step after the inner one"
        )
    end = loop.start + len(body) - 1
    entry = [when, loop.condition if loop.repeats_on else None]
    for index, original in enumerate(body, loop.start):
        draft = _moved(original, index)
        step, bindings = draft.step, draft.bindings
        if index == loop.start:
            guards = (Guard(condition, end) for condition in entry if condition)
            step = replace(step, guards=(*guards, *step.guards))
        if index == end:
            step, bindings = replace(step, loop=loop), Bindings(bindings | code)
        last = amend(draft, previous=last, step=step, bindings=bindings)
    return last


def _moved(draft: Draft, index: int) -> Draft:
    """The step at a new index. One that went by its number takes the new one."""
    step, shift = draft.step, index + 1 - draft.count
    guards = tuple(
        guard if guard.loop_end is None else replace(guard, loop_end=guard.loop_end + shift)
        for guard in step.guards
    )
    loop = step.loop and replace(step.loop, start=step.loop.start + shift)
    draft = amend(draft, count=index + 1, step=replace(step, guards=guards, loop=loop))
    numbered = None if draft.named else _NUMBERED.fullmatch(step.name)
    if not numbered or int(numbered[2]) != index - shift:
        return draft
    own = re.compile(rf"^{step.name}(?=$|/|_[0-9])")
    names = {old: own.sub(f"{numbered[1]}_{index}", old) for old in (step.name, *draft.bindings)}
    bindings = Bindings({names[old]: binding for old, binding in draft.bindings.items()})
    return amend(draft, step=_renamed(draft.step, names), bindings=bindings)


def _renamed(part: Any, names: dict[str, str]) -> Any:
    if isinstance(part, tuple):
        return tuple(_renamed(each, names) for each in part)
    if not isinstance(part, Struct) or isinstance(part, Plan):
        return part
    fields = {field: getattr(part, field) for field in part.__struct_fields__}
    for field, value in fields.items():
        fields[field] = names.get(value, value) if field in _NAME_FIELDS else _renamed(value, names)
    if merge := fields.get("merge"):
        fields["merge"] = tuple((key, names[function]) for key, function in merge)
    return replace(part, **fields)
