"""Telling a repeated dispatch from another request under the same key."""

from uuid import UUID

import msgspec

from sagafold.domain.errors import CommandRefused, KeyConflict
from sagafold.domain.run import Run

_MOST_KEYS_NAMED = 10
_read = msgspec.json.Decoder(dict[str, str]).decode


def require_same_dispatch(stored: Run, new: Run) -> None:
    """A key that comes again must ask for what it asked for the first time."""
    key = f"the idempotency key {new.origin.dispatch_key!r}"
    if stored.inert == "imported":
        raise CommandRefused(
            f"{key} belongs to {stored.id}, which was imported for inspection and never runs; "
            "use another key"
        )
    if stored.plan.name != new.plan.name:
        raise CommandRefused(
            f"{key} already started {stored.plan.name!r} ({stored.id}), not {new.plan.name!r}; "
            "a key is unique across workflows"
        )
    if differing := _differing_keys(stored.origin.input_digests, new.origin.input_digests):
        named = ", ".join(f"{name!r:.80}" for name in differing[:_MOST_KEYS_NAMED])
        more = len(differing) - _MOST_KEYS_NAMED
        raise KeyConflict(
            f"{key} already started {stored.id} with another input, which differs in {named}"
            f"{f' and {more:,} more' if more > 0 else ''}; use a new key for a new request",
            UUID(stored.id),
        )


def is_same_input(stored: Run, digests: str) -> bool:
    """False if the run does not remember its input."""
    remembered = stored.origin.input_digests
    return bool(remembered) and not _differing_keys(remembered, digests)


def _differing_keys(first: str, second: str) -> list[str]:
    """None differ where either side has no digests."""
    if not (first and second):
        return []
    return sorted({key for key, _ in _read(first).items() ^ _read(second).items()})
