"""What a check of the history found."""

from dataclasses import dataclass, field
from typing import Literal

from sagafold.domain.errors import SagafoldError

Kind = Literal["changed", "removed", "reordered", "unreadable", "read_model", "checkpoint"]
_MOST_LISTED = 1000


@dataclass(frozen=True)
class Problem:
    kind: Kind
    stream: str
    """A workflow's id, or that of the stream of the holds or of a batch."""
    position: int | None
    """The first event at fault, where there is one."""
    message: str


class InvalidFile(SagafoldError):
    """An export or a checkpoint cannot be read, or is not as it was written."""


def require_digest(found: str, expected: str | None) -> None:
    if expected is not None and str(expected).strip().lower() != found:
        raise InvalidFile(f"the file's digest is {found!s:.64}, not {expected!s:.80}")


class Broken(Exception):
    """A stream's check ends at its first problem."""

    def __init__(self, kind: Kind, stream: str, position: int | None, message: str) -> None:
        super().__init__(message)
        self.problem = Problem(kind, stream, position, message)


@dataclass
class Findings:
    workflows: int = 0
    events: int = 0
    problem_count: int = 0
    problems: list[Problem] = field(default_factory=list)
    """The first 1,000."""

    @property
    def ok(self) -> bool:
        return not self.problem_count

    def __bool__(self) -> bool:
        """So that `assert engine.verify()` means what it seems to."""
        return self.ok

    def note(self, problem: Problem) -> None:
        self.problem_count += 1
        if len(self.problems) < _MOST_LISTED:
            self.problems.append(problem)


@dataclass
class Rebuilt(Findings):
    """`problems` are the workflows that cannot be folded, whose rows were left alone."""

    written: int = 0
    """Rows that were missing or wrong."""
    removed: int = 0
    """Rows that had no events."""


@dataclass
class Verification(Findings):
    digest: str | None = None
    """That of the checkpoint or the export that was checked."""
    pruned_since: int = 0
    """Workflows in the checkpoint that are now tombstones."""
