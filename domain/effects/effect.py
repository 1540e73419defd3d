"""One effect: all that is known of one execution, and every question that is asked about it."""

from typing import Literal

from msgspec import Struct

from sagafold.domain.definition.plan import Call
from sagafold.domain.effects.states import Fate, Outcome

WHOLE = -1
"""The part number of an effect that is the whole step."""

Role = Literal["step", "group", "branch", "item", "hook"]
Open = Literal["unresolved", "blocked", "skipped", "kept"]
"""Why an effect is not accounted for."""
Remedy = Literal["undo", "child", "lookup"]
"""What an unwinding does on reaching an effect: call its undo, unwind its child, or look it up."""

Summary = tuple[str, ...]
"""What a whole says of its parts. It holds the `Open` reasons among them, and these words:
"stands" if any has not been undone, "undoable" if an undo could still run, "pivot" if one is a
point of no return, "forked" if a fork rests on one, and "unwound" if the whole has been."""

OPEN_REASONS: tuple[Open, ...] = ("blocked", "unresolved", "skipped", "kept")


class Site(Struct, frozen=True, array_like=True, gc=False):
    """Which work an effect is. None of it depends on a place in the log."""

    role: Role
    step: int
    name: str
    slot: str
    """Its step and pass, such as `charge#2`."""
    part: int = WHOLE
    label: str = ""
    """What tells it from the other work in its slot: a branch's name, or an item's digest."""
    group: str = ""
    items_key: str | None = None

    @property
    def identity(self) -> str:
        return f"{self.slot}\n{self.label}"

    @property
    def key_series(self) -> str:
        """What its keys are counted under. A call's arguments are no part of that, since the body
        may draw them afresh after a restored backup."""
        return f"{self.slot}\n" if self.part == WHOLE else self.identity


class Terms(Struct, frozen=True, array_like=True, gc=False):
    """What the definition said of an effect when it started."""

    undo: Call | None = None
    lookup: Call | None = None
    pivot: bool = False
    pure: bool = False
    guarded: bool = False
    """Its group has an undo, which can answer for it only if the group completes."""

    @property
    def has_receipt(self) -> bool:
        """It runs in a transaction, of which only one attempt can ever commit."""
        return self.lookup is not None and self.lookup.reads_receipt


class Result(Struct, array_like=True, gc=False):
    value: bytes
    """An item's result, or the keys that a step or a branch changed. A step's may hold edits."""
    mark: int
    """The state that its undo receives, with `value` on top unless it is an item's."""
    saved: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    """The keys that a branch returned unchanged."""
    late: bool = False
    adoptable: bool = False
    """A worker is to take it for the handler's return."""
    next_step: str | None = None
    partial: bool = False
    """It is what could be stored of a result that was refused."""


class Consent(Struct, frozen=True, array_like=True, gc=False):
    """What a caller has accepted may happen a second time."""

    everything: bool = False
    names: tuple[str, ...] = ()
    replay_signals: bool = False

    def names_it(self, site: Site) -> bool:
        names = self.names
        return bool(names) and (site.name in names or site.group in names or site.slot in names)


NO_CONSENT = Consent()


class Effect(Struct, array_like=True, gc=False):
    id: int
    """The version of the event that first started it."""
    site: Site
    terms: Terms
    visit: int
    base: int
    """The mark that held its input."""
    generation: int = 0
    """How often its site has been given a new key."""
    outcome: Outcome = "running"
    fate: Fate = "standing"
    under_way: bool = True
    order: int = 0
    """The version at which it last ended. Undos go by this, in reverse."""
    result: Result | None = None
    declared: bool = False
    """It has shown itself to be effectful, whatever its terms say."""
    counted: bool = False
    """Its step completed, so later states rest on it."""
    left_at: int = 0
    """The version at which the run abandoned it, or 0."""
    consent: Consent = NO_CONSENT
    note: str = ""
    concern: str = ""
    """Why a person must look at it, although its outcome is known."""
    pinned: bool = False
    """It keeps its key although it is absent, since a request under that key may be in transit."""
    looked_up: bool = False
    undo_id: int = 0
    landed_at: int = 0
    """When it last landed late or ran again, which an undo from before may have missed."""
    # As a part.
    whole: int = 0
    """The effect of its group, where that group's undo answers for it or may yet."""
    covered: bool = False
    lost_group_undo: bool = False
    """Its group will not complete, so the group's undo cannot answer for it."""
    # As a whole.
    parts: tuple[int, ...] = ()
    child: str | None = None
    summary: Summary = ()
    """Its child's, as last reported."""
    child_undone: bool = False
    """This run has unwound the child."""
    reruns: int = 0
    """How often the child has run again after an undo, whose key cannot serve for the new work."""
    started: list[str] | None = None
    """The detached runs that it started."""
    classes: tuple[str, ...] = ()
    """Those of the latest exception that one of its attempts raised."""
    unheard: bool = False
    """One of its attempts was given up on, and may yet report."""
    final: bool = False
    """It is from an earlier round, which no cancel or rewind reaches."""
    # As the ledger last noted its undo.
    pending_order: int = 0
    pending_owed: bool = False

    @property
    def is_effectful(self) -> bool:
        terms = self.terms
        said = terms.undo is not None or terms.pivot or terms.guarded or terms.has_receipt
        return not terms.pure and (said or self.declared)

    @property
    def is_made_of_child(self) -> bool:
        """Its child's effects are the truth about it. An undo of the step itself stands for a
        child that completed."""
        if self.child is None or self.covered:
            return False
        return self.terms.undo is None or self.result is None

    @property
    def stands(self) -> bool:
        """It has happened or may have, and nothing has undone it."""
        if self.outcome == "absent" or self.fate == "reversed":
            return False
        if self.is_made_of_child and not self.under_way:
            return "stands" in self.summary or (self.counted and self.fate != "undone")
        return self.fate != "undone"

    @property
    def remedy(self) -> Remedy | None:
        if self.covered or self.final or self.outcome == "absent":
            return None
        undo = self.terms.undo
        if self.is_made_of_child:
            if not self.child_undone:
                return "child"
            return "undo" if undo and undo.if_uncertain and "stands" in self.summary else None
        if self.outcome == "unknown" and self.terms.lookup and not self.looked_up:
            return "lookup"
        return "undo" if undo and (self.result or undo.if_uncertain) else None

    @property
    def is_past_pivot(self) -> bool:
        return (self.terms.pivot or "pivot" in self.summary) and self.stands and not self.final

    @property
    def open(self) -> Open | None:
        fate = self.fate
        if self.concern and self.is_effectful:
            return "unresolved"
        if self.covered or self.outcome == "absent" or fate in ("resolved", "reversed"):
            return None
        if fate == "blocked" or fate == "skipped":
            return fate
        if self.under_way or self.terms.pure or fate in ("undoing", "overtaken"):
            return None
        if fate == "owed" and (self.remedy or self.whole):
            return None
        if self.child and (fate != "undone" or self.is_made_of_child):
            return self._open_child()
        return None if fate == "undone" else self._open_leaf()

    def _open_leaf(self) -> Open | None:
        if self.result is None:
            # A step that declares nothing is taken at its word, until it is unwound over.
            return "unresolved" if self.is_effectful or self.fate == "owed" else None
        if self.terms.undo:
            return "kept" if self.left_at else None
        return "unresolved" if self.lost_group_undo else None

    def _open_child(self) -> Open | None:
        summary = self.summary
        if reason := next((reason for reason in OPEN_REASONS if reason in summary), None):
            return reason
        if not self.is_made_of_child:
            return "kept" if self.left_at else None
        if self.left_at and "undoable" in summary:
            return "kept"
        has_outer_undo = self.terms.undo is not None or (self.terms.guarded and not self.whole)
        given_up = self.child_undone or self.left_at
        return "unresolved" if has_outer_undo and given_up and "stands" in summary else None

    @property
    def is_left_standing(self) -> bool:
        """The run has abandoned it, and is not going to undo it."""
        if not self.left_at or self.under_way or self.covered or self.outcome != "happened":
            return False
        if self.fate == "standing" or (self.fate in ("owed", "undone") and not self.remedy):
            return self.is_effectful and self.stands and not (self.whole and self.fate == "owed")
        return False

    def keeps_key(self, consent: Consent | None = None) -> bool:
        """Whether running its site again is this execution again, so that the other side can tell.

        Only an undo or a caller's consent frees the site of an effect that may stand. With
        `consent`, the answer is for an effect that is abandoned under it.
        """
        abandoned, consent = consent or self.left_at, consent or self.consent
        if consent.names_it(self.site) or self.fate == "reversed":
            return False
        if self.is_made_of_child:
            return True  # As far as this run can tell. The child's own effects decide.
        if self.fate == "undone":
            return False
        if self.outcome != "happened":
            return self.outcome != "absent" or self.pinned
        if not abandoned or (self.result and self.result.adoptable):
            return True
        return self.is_effectful and not consent.everything
