"""The engine: every group of calls, on one store."""

from functools import cached_property
from typing import TYPE_CHECKING

from sagafold.api.keeping import Keeping
from sagafold.api.repairing import Repairing
from sagafold.api.running import Running

if TYPE_CHECKING:
    from sagafold.aio import AsyncEngine


class Engine(Running, Repairing, Keeping):
    """Starts, runs, steers and reads workflows. Safe to share between threads.

    `store` is `sqlite:///path`, `postgresql://...`, `memory://`, or a host application.
    Left out, it is `$SAGAFOLD_DB`, and else `sqlite:///sagafold.db`.
    """

    @cached_property
    def aio(self) -> "AsyncEngine":
        """The same calls, awaitable."""
        from sagafold.aio import AsyncEngine  # asyncio is slow to import.

        return AsyncEngine(self)
