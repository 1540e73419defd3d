"""Every effect of a run. Each change goes through here, which keeps the indexes true."""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec import Struct

from sagafold.domain.effects import states
from sagafold.domain.effects.effect import Effect, Open, Site
from sagafold.domain.effects.pending import Change, pending_after
from sagafold.domain.effects.stragglers import NO_STRAGGLERS, Stragglers

_GONE = frozenset({"undone", "skipped", "resolved", "reversed"})


class Ledger(Struct):
    """The indexes hold ids. Those that are dicts of None are ordered sets."""

    effects: dict[int, Effect] = {}
    reachable: dict[int, None] = {}
    """Those that a rewind or an unwinding could still concern, in the order that they ended."""
    pending: list[Change] = []
    """It only grows, so that a status can keep a moment of it without making a copy."""
    owed: list[tuple[int, int]] = []
    """What is to be undone now, last first, each after its rank."""
    open: dict[int, Open] = {}
    left_standing: dict[int, None] = {}
    pivots: dict[int, None] = {}
    """The points of no return that have been passed, or may have."""
    former: dict[str, int] = {}
    """For each site that can run again, and each series of keys, its latest effect."""
    by_child: dict[str, int] = {}
    first_gone: int | None = None
    """The earliest effect that the current state rests on and that no longer stands."""
    first_generation: int = 0
    stood: bool = False
    """An earlier round has left an effect that stands for good."""
    pivoted: bool = False
    """An earlier round has passed a point of no return, which still holds for a parent."""
    stragglers: Stragglers = NO_STRAGGLERS

    def __getitem__(self, effect_id: int) -> Effect:
        return self.effects[effect_id]

    def add(self, effect: Effect) -> Effect:
        self.effects[effect.id] = effect
        if effect.child:
            self.by_child[effect.child] = effect.id
        if effect.terms.pivot:
            self.review(effect)
        return effect

    def predecessor(self, site: Site) -> Effect | None:
        return self._former(site.identity) if self.former else None

    def last_keyed(self, site: Site) -> Effect | None:
        """The effect that had the site's latest key, whatever its arguments were."""
        return self._former(site.key_series) if self.former else None

    def _former(self, name: str) -> Effect | None:
        found = self.former.get(name)
        return None if found is None else self.effects[found]

    def next_generation(self, site: Site) -> int:
        earlier = self.last_keyed(site)
        return earlier.generation + 1 if earlier else self.first_generation

    def vacate(self, effect: Effect) -> None:
        """Its site may run again."""
        for name in (effect.site.identity, effect.site.key_series):
            latest = self._former(name)
            if latest is None or latest.generation < effect.generation:
                self.former[name] = effect.id

    def end(self, effect: Effect, version: int) -> None:
        """It is the latest to have ended, and so the first to be undone."""
        if effect.order:
            self._set_owed(effect, False)
            self.reachable.pop(effect.id, None)
        effect.order, effect.under_way = version, False
        if not effect.final:
            self.reachable[effect.id] = None
        self.review(effect)

    def move(self, effect: Effect, how: states.Move) -> None:
        effect.fate = states.move(effect.fate, how)
        if effect.fate in _GONE:
            if effect.counted and not effect.left_at:
                first = self.first_gone
                if first is None or effect.order < self.effects[first].order:
                    self.first_gone = effect.id
            for part in map(self.effects.__getitem__, effect.parts):
                # A part that has run again under its key belongs to a later whole.
                is_its_own = part.covered and part.whole == effect.id
                if is_its_own and how in states.FATES[part.fate] and part.stands:
                    self.move(part, how)
        self.review(effect)

    def review(self, effect: Effect) -> None:
        """Bring the indexes up to date with a change to `effect`."""
        number, fate, terms = effect.id, effect.fate, effect.terms
        remedy = not effect.under_way and fate in ("standing", "owed") and effect.remedy
        if remedy and (terms.undo or effect.child) and effect.site.role != "hook":
            self._note_pending(effect, effect.order, fate == "owed")
        elif effect.pending_order:
            self._note_pending(effect, 0, False)
        if self.owed or fate == "owed":
            self._set_owed(effect, bool(remedy) and fate == "owed")
        if reason := effect.open:
            self.open[number] = reason
        elif self.open:
            self.open.pop(number, None)
        if terms.pivot or effect.child:
            _include(self.pivots, number, effect.is_past_pivot)
        if effect.left_at or self.left_standing:
            _include(self.left_standing, number, effect.is_left_standing)
            settled = not (effect.stands and (effect.is_effectful or effect.outcome != "happened"))
            if effect.left_at and settled and not effect.child:
                self.reachable.pop(number, None)

    def _note_pending(self, effect: Effect, order: int, owed: bool) -> None:
        if order != effect.pending_order or owed != effect.pending_owed:
            effect.pending_order, effect.pending_owed = order, owed
            self.pending.append(Change(effect.id, order, effect.site.name, owed))

    def _set_owed(self, effect: Effect, owed: bool) -> None:
        # Hooks come after every undo, and in the order that they were called for.
        entry = (-effect.order if effect.site.role == "hook" else effect.order, effect.id)
        if owed and self.owed and entry > self.owed[-1]:  # A cancel lists them all, in order.
            return self.owed.append(entry)
        place = bisect_left(self.owed, entry)
        listed = self.owed[place : place + 1] == [entry]
        if owed and not listed:
            self.owed.insert(place, entry)
        elif listed and not owed:
            del self.owed[place]

    @property
    def has_pending_undos(self) -> bool:
        return bool(pending_after(self.pending, len(self.pending)))

    def next_owed(self) -> Effect | None:
        return self.effects[self.owed[-1][1]] if self.owed else None

    def since(self, version: int) -> Iterator[Effect]:
        """The reachable effects that ended after `version`, latest first."""
        for number in reversed(self.reachable):
            effect = self.effects[number]
            if effect.order <= version:
                return
            if effect.site.role != "hook":
                yield effect


def _include(index: dict[int, None], number: int, included: bool) -> None:
    if included:
        index[number] = None
    else:
        index.pop(number, None)
