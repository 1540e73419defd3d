"""Attempts that were given up on, and that can still report once their round has ended."""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec import Struct

from sagafold.domain.effects.effect import Effect

MOST_STRAGGLERS = 32
"""The latest are kept, so that a run which often times out does not grow with its rounds."""


class Stragglers(Struct, frozen=True, omit_defaults=True, gc=False):
    """What is left of the closed effects of earlier rounds that may yet report."""

    latest: tuple[tuple[int, str], ...] = ()
    """The id of each, with the digest of its result if that stands."""
    forgotten: int = 0
    """Any effect up to this id may have been one, so whatever it reports is taken for news."""

    def with_round(self, results: Iterable[tuple[int, bytes | None]]) -> "Stragglers":
        """All of a round's are kept until a later round has some, however many they are."""
        new = [(number, "" if value is None else _digest(value)) for number, value in results]
        if not new:
            return self
        every, most = [*self.latest, *new], max(MOST_STRAGGLERS, len(new))
        forgotten = max([self.forgotten, *(number for number, _ in every[:-most])])
        return Stragglers(tuple(every[-most:]), forgotten)

    def is_news(self, number: int, result: bytes | None) -> bool:
        """Whether this result, or with None a doubt, adds to what was known of the effect."""
        known = dict(self.latest).get(number)
        if known is None:
            return number <= self.forgotten
        return not known if result is None else known != _digest(result)


NO_STRAGGLERS = Stragglers()


def may_straggle(effect: Effect) -> bool:
    """Only one attempt can commit a receipt, so none can follow one that has."""
    has_committed = effect.terms.has_receipt and effect.result is not None
    return effect.unheard and not (effect.terms.pure or effect.open or has_committed)


def _digest(value: bytes) -> str:
    return blake2b(value, digest_size=8).hexdigest()
