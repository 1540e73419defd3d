"""Declaring a schedule."""

from collections.abc import Coroutine
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, get_args

import msgspec

from sagafold.api.arguments import Input
from sagafold.api.input_digests import digests_of
from sagafold.api.new_runs import workflow_and_input
from sagafold.domain.checks import check_name, check_seconds
from sagafold.domain.definition.compile import Defined
from sagafold.domain.errors import DefinitionError
from sagafold.domain.moments import SECOND, Seconds, to_micros
from sagafold.domain.schedules.events import Overlap
from sagafold.domain.schedules.state import Declaration
from sagafold.domain.schedules.timing import Timing
from sagafold.domain.tags import MOST_TAGS, Tags, check_new_tags, labels_of
from sagafold.functions.workflows import WorkflowCall

_SHORTEST, _LONGEST = 0.01, 3660 * 86400


@dataclass(frozen=True, eq=False)
class Schedule:
    """Starts a run of `workflow` at each tick. Give it to `Engine(schedules=[...])`.

    It ticks by a `cron` expression in the zone `tz`, or `every` so often. With `overlap="skip"`,
    a tick is skipped while the run before is still going. The rest is as for `dispatch`.
    """

    name: str
    workflow: Defined | Coroutine[Any, Any, Any] | str
    cron: str | None = None
    _: KW_ONLY
    tz: str = "UTC"
    every: Seconds | None = None
    state: Input = field(default=None, repr=False)
    overlap: Overlap = "skip"
    queue: str = "default"
    priority: int = 0
    tags: Tags | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_name(self.name, "a schedule's name")
        try:
            self._check()
        except DefinitionError as error:
            raise DefinitionError(f"schedule {self.name!r}: {error}") from None

    def _check(self) -> None:
        if not isinstance(self.target[0], Defined | str):
            raise DefinitionError(f"it takes a workflow or its name, not {self.workflow!r:.80}")
        if self.overlap not in get_args(Overlap):
            raise DefinitionError(f'overlap must be "skip" or "allow", not {self.overlap!r:.80}')
        if len(check_new_tags(self.tags)) > MOST_TAGS - 2:
            raise DefinitionError(f"it can have at most {MOST_TAGS - 2} tags, beside its own two")
        self._timing().check(to_micros(datetime.now(UTC)))

    def _timing(self) -> Timing:
        if (self.cron is None) == (self.every is None):
            raise DefinitionError("give either cron= or every=")
        if self.every is None:
            if not isinstance(self.cron, str) or not isinstance(self.tz, str):
                raise DefinitionError(
                    'cron= and tz= are text, such as "0 2 * * *" and "Asia/Tokyo"'
                )
            return Timing(" ".join(self.cron.split()), self.tz)
        if self.tz != "UTC":
            raise DefinitionError("every= counts elapsed time and takes no tz=; use cron=")
        if not _SHORTEST <= (seconds := check_seconds(self.every, "every")) <= _LONGEST:
            raise DefinitionError(f"every must be from 0.01 s to ten years, not {self.every!r}")
        return Timing(every=round(seconds * SECOND))

    @property
    def target(self) -> tuple[Defined | str, Any]:
        """The workflow and its input, which the call of a function has both of."""
        return workflow_and_input(self.workflow, self.state)

    @property
    def workflow_name(self) -> str:
        workflow = self.target[0]
        return workflow if isinstance(workflow, str) else workflow.name

    def declaration(self) -> Declaration:
        """What is stored of it."""
        given = self.workflow.given if isinstance(self.workflow, WorkflowCall) else self.state
        state = msgspec.json.decode(digests_of(given or {}))
        tags = labels_of(check_new_tags(self.tags))
        dispatch = [self.workflow_name, state, self.queue, self.priority, tags]
        digest = sha256(msgspec.json.encode(dispatch, order="sorted")).hexdigest()[:32]
        return Declaration(self.workflow_name, digest, self._timing(), self.overlap)
