"""Which queued runs a worker takes, and how many."""

from concurrent.futures import Future
from typing import Any

from sagafold.infrastructure.queue import Queue
from sagafold.infrastructure.runs import Runs
from sagafold.projections.rows import Lane
from sagafold.worker.crew import Crew
from sagafold.worker.driver import Driver
from sagafold.worker.settings import Settings

Patrons = dict[Future[Any], str | None]
"""Those for whom a worker is working, each with its run, or None for all work."""


class Claims:
    def __init__(
        self,
        runs: Runs,
        queue: Queue,
        driver: Driver,
        crew: Crew,
        settings: Settings,
        patrons: Patrons,
    ) -> None:
        self.lanes: list[str] = []
        """The lanes that it can serve, as last surveyed, and has not yet emptied."""
        self._runs, self._queue, self._driver, self._crew = runs, queue, driver, crew
        self._settings, self._patrons = settings, patrons

    def see(self, lanes: list[str]) -> None:
        self.lanes = [text for text in lanes if self._pool_for(text) is not None]

    def serves(self, queue: str) -> bool:
        """Whether it takes any run of this queue, and not only those that a patron needs."""
        return None in list(self._patrons.values()) and self._is_ours(queue)

    def room(self, is_async: bool) -> int:
        """Free slots, less one for each run held here that is about to want one."""
        waiting = (self._driver.dirty | self._driver.hungry).values()
        needy = sum(len(drive.jobs) <= len(drive.mail) for drive in waiting)
        return self._crew.free(is_async) - needy

    def can_claim(self) -> bool:
        pools = {self._pool_for(lane) for lane in self.lanes} - {None}
        return any(self.room(bool(pool)) > 0 for pool in pools)

    def claim(self) -> None:
        for pool in (False, True):
            lanes = [lane for lane in self.lanes if self._pool_for(lane) is pool]
            if lanes and (room := self.room(pool)) > 0:
                taken = self._take(lanes, room)
                if len(taken) < room:
                    self.lanes = [lane for lane in self.lanes if lane not in lanes]
                for run_id in taken:
                    drive = self._driver.touch(run_id)
                    drive.owned, drive.saga = True, None
                for run_id, saga in self._runs.get_short(taken).items():
                    self._driver.drives[run_id].saga = saga

    def _take(self, lanes: list[str], room: int) -> dict[str, int]:
        queue, worker, roots = self._queue, self._settings.worker_id, self._roots()
        taken = queue.claim_under(worker, roots, lanes, room) if roots else {}
        served = [lane for lane in lanes if self.serves(Lane.read(lane).queue)]
        if served and len(taken) < room:
            taken |= queue.claim(worker, served, room - len(taken))
        return taken

    def _pool_for(self, text: str) -> bool | None:
        """True for the coroutines' slots, False for the threads', None if it is not our work."""
        lane = Lane.read(text)
        wanted = self._is_ours(lane.queue) or self._roots()
        return self._crew.serves(lane) if wanted else None

    def _is_ours(self, queue: str) -> bool:
        return self._settings.queues is None or queue in self._settings.queues

    def _roots(self) -> list[str]:
        return [run_id for run_id in list(self._patrons.values()) if run_id]
