"""The listing's filters, as an address holds them."""

from datetime import datetime
from typing import Any, cast

from sagafold.api.filters import Filters
from sagafold.api.parsing import parse_tags
from sagafold.domain.run import Status
from sagafold.engine import Engine
from sagafold.inspector.offers import REMEDIES
from sagafold.inspector.query import Query

TROUBLES = {
    "needs_attention": "Needs attention",
    "blocked": "Blocked undo",
    "unresolved": "Unresolved effects",
    "left_standing": "Effects left standing",
    "open_effects": "Open effects",
}


def filters_of(engine: Engine, query: Query) -> Filters:
    only = query.choice("only", *TROUBLES)
    given = {
        "status": query.text("status"),
        "name": query.text("name"),
        "version": _version(engine, query.text("version")),
        "step": query.text("step"),
        "parent": query.text("parent"),
        "tags": parse_tags(query.lines("tag"), "tag"),
        "attention_reason": query.text("reason"),
        "since": query.moment("since"),
        "until": query.moment("until"),
        **({only: True} if only else {}),
    }
    return cast(Filters, {name: value for name, value in given.items() if value is not None})


def _version(engine: Engine, text: str | None) -> str | None:
    """Pages write the version 2 as "v2", and a version may also really be called that."""
    is_shown_form = text and text[0] in "vV" and text[1:2].isdigit()
    if text and is_shown_form and not engine.list_workflows(version=text, limit=1):
        return text[1:]
    return text


def filter_words(filters: Filters) -> list[str]:
    """The same filters on the command line."""
    words = [f"--tag={name}={value}" for name, value in (filters.get("tags") or {}).items()]
    for name, value in filters.items():
        if name == "tags":
            continue
        text = value.isoformat() if isinstance(value, datetime) else value
        words.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={text}"))
    return words


def filter_choices(engine: Engine) -> dict[str, Any]:
    """What the form of filters offers."""
    return {
        "names": {name: name for name in engine.workflow_names()},
        "statuses": {status.value: status.replace("_", " ").capitalize() for status in Status},
        "reasons": {reason: remedy.title for reason, remedy in REMEDIES.items()},
        "troubles": TROUBLES,
    }
