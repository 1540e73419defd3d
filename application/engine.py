"""The engine: every group of calls, on one store."""

from sagafold.api.keeping import Keeping
from sagafold.api.repairing import Repairing
from sagafold.api.running import Running


class Engine(Running, Repairing, Keeping):
    """Starts, runs, steers and reads workflows. Safe to share between threads.

    `store` is `sqlite:///path`, `postgresql://...`, `memory://`, or a host application.
    Left out, it is `$SAGAFOLD_DB`, and else `sqlite:///sagafold.db`.
    """
