"""Each kind of step, checked and put as data. The builder's methods are a thin face on these."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from sagafold.domain import values
from sagafold.domain.checks import check_count, check_name, check_seconds
from sagafold.domain.definition.bindings import Bindings, refuse_undo_of_pure
from sagafold.domain.definition.handlers import STATE, Binding, name_of
from sagafold.domain.definition.plan import Branch
from sagafold.domain.definition.policies import Step
from sagafold.domain.errors import DefinitionError
from sagafold.domain.moments import Seconds
from sagafold.domain.state import END, NEXT_STEP


def state_key(key: object, what: str) -> Any:
    if key is None or (isinstance(key, str) and key and key != NEXT_STEP and values.is_utf8(key)):
        return key
    raise DefinitionError(f"{what} must be a key of the state, not {key!r:.80}")


def required_key(key: object, what: str) -> Any:
    if key is None:
        raise DefinitionError(f"{what} must be a key of the state, not None")
    return state_key(key, what)


def item_key(key: object) -> Any:
    return state_key("item" if key is None else key, "item_key")


def step_name(name: str | None, default: str) -> str:
    if name == "start":
        raise DefinitionError('"start" names the input in a rewind; give the step another name=')
    return check_name(default if name is None else name, "a step's name")


def listed(items: object, what: str) -> list[Any]:
    if isinstance(items, str) or not isinstance(items, Sequence) or not items:
        raise DefinitionError(f"{what} must be a list with at least one entry, not {items!r:.80}")
    return list(items)


def branches(code: Bindings, group: str, given: object, queue: str | None) -> tuple[Branch, ...]:
    made = []
    for index, entry in enumerate(listed(given, "the branches")):
        step = entry if isinstance(entry, Step) else Step(entry)
        name = step_name(step.name, name_of(step.handler) or f"{group}_{index}")
        options: dict[str, Any] = {
            "max_attempts": step.max_attempts,
            "backoff": step.backoff,
            "retry": step.retry,
            "lookup": step.lookup,
            "pure": step.pure,
            "limit": step.limit,
            "queue": queue,
            "transaction": step.transaction,
        }
        call = code.call(name, step.handler, STATE, "a branch", timeout=step.timeout, **options)
        undo = code.undo(
            f"{name}/undo",
            step.compensate_with,
            step.if_uncertain,
            STATE,
            step.transaction,
            step.undo_limit,
        )
        refuse_undo_of_pure(call, undo)
        made.append(Branch(call, undo))
    return tuple(made)


def merges(code: Bindings, group: str, given: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(given, Mapping):
        raise DefinitionError(f"merge= takes a function for each key, not {given!r:.80}")
    made = []
    for key, function in given.items():
        name = f"{group}/merge/{ascii(required_key(key, 'a key of merge='))[1:-1]}"
        try:
            made.append((key, code.pure(name, function, ("values",), "a merge")))
        except DefinitionError:
            made.append((key, code.pure(name, function, ("earlier", "later"), "a merge")))
    return tuple(made)


def quorum(mode: str, count: int | None, one: str, size: int | None = None) -> int | None:
    """How many must succeed; None for all. `one` is what this step calls a quorum of one."""
    if mode not in ("all", one, "quorum"):
        raise DefinitionError(f"mode must be 'all', {one!r} or 'quorum', not {mode!r}")
    if (mode == "quorum") != (count is not None):
        raise DefinitionError("quorum= and mode='quorum' go together; give both or neither")
    if mode != "quorum":
        return 1 if mode == one else None
    needed = check_count(count, "quorum")
    if size is not None and needed > size:
        raise DefinitionError(
            f"a quorum of {needed} is larger than its group; make it {size} at most"
        )
    return needed


def duration(seconds: Seconds, minutes: float, hours: float, days: float) -> float:
    units = {"seconds": (seconds, 1), "minutes": (minutes, 60)}
    units |= {"hours": (hours, 3600), "days": (days, 86400)}
    return sum(check_seconds(amount, unit) * size for unit, (amount, size) in units.items())


def cost(units: object, error: type[Exception] = DefinitionError) -> float:
    if isinstance(units, Decimal) and units.is_finite():
        units = float(units)
    if isinstance(units, bool) or not isinstance(units, int | float) or not 0 <= units < 1e300:
        raise error(f"a cost must be a finite number that is not negative, not {units!r}")
    return float(units)


def time_limit(timeout: Seconds | None, until: object, on_timeout: str | None) -> dict[str, Any]:
    if timeout is not None and until is not None:
        raise DefinitionError("a wait takes timeout= or until=, not both")
    if timeout is None and until is None and on_timeout is not None:
        raise DefinitionError("on_timeout says where to go when time runs out; add timeout=")
    return {
        "seconds": None if timeout is None else check_seconds(timeout, "timeout"),
        "until_key": state_key(until, "until"),
        "on_timeout": jump_target(on_timeout),
    }


def jump_target(name: str | None) -> str | None:
    return name if name is None or name == END else check_name(name, "the step to go to")


def signal_names(names: object) -> tuple[str, ...]:
    checked = tuple(check_name(name, "a signal's name") for name in listed(names, "the signals"))
    if len(set(checked)) < len(checked):
        raise DefinitionError(f"a signal is listed twice in {list(checked)}; use two waits")
    return checked


class _HasFields:
    """`match={"order": 7}`: the payload has these keys, with these values."""

    def __init__(self, wanted: Mapping[str, Any]) -> None:
        self.wanted = dict(wanted)

    def __call__(self, state: object, payload: object) -> bool:
        fields = dict(payload) if isinstance(payload, BaseModel) else payload
        return isinstance(fields, dict) and all(
            key in fields and fields[key] == value for key, value in self.wanted.items()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _HasFields) and self.wanted == other.wanted


def signal_checks(code: Bindings, step: str, match: object, model: object) -> dict[str, Any]:
    checks = {}
    if match is not None:
        test = _HasFields(match) if isinstance(match, Mapping) else match
        checks["match"] = code.pure(f"{step}/match", test, ("state", "payload"), "match")
    if model is not None:
        checks["payload_model"] = code.put(
            f"{step}/payload", Binding(pydantic_model(model, "model"))
        )
    return checks


def pydantic_model(model: object, what: str) -> type[BaseModel]:
    if isinstance(model, type) and issubclass(model, BaseModel):
        return model
    raise DefinitionError(f"{what}= takes a pydantic model class, not {model!r:.80}")


def awaited(given: object) -> dict[str, Any]:
    """Workflow ids, or the key of the state that holds them."""
    try:
        ids = [given] if isinstance(given, str | UUID) else listed(given, "the workflows")
        return {"targets": tuple(dict.fromkeys(str(UUID(str(target))) for target in ids))}
    except ValueError:
        if isinstance(given, str):
            return {"source_key": required_key(given, "the key")}
        raise DefinitionError(f"expected workflow ids or a state key, not {given!r:.80}") from None
