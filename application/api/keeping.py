"""Proving, exporting and retiring history."""

import logging

from sagafold.api.core import EngineCore
from sagafold.audit.findings import Rebuilt
from sagafold.audit.rebuild import is_stale, rebuild
from sagafold.worker.logs import log


class Keeping(EngineCore):
    def _opened(self) -> None:
        super()._opened()
        if is_stale(self._store):
            log(logging.WARNING, f"rebuilding the tables of {self._store.description} from its log")
            for problem in self.rebuild().problems:
                log(logging.ERROR, f"not rebuilt: {problem.message}", problem.stream)

    def rebuild(self) -> Rebuilt:
        """Make every table beside the event log again from it. Workers can keep running."""
        report = rebuild(self._runs)
        if self._made_worker:
            self._made_worker.nudge()
        return report
