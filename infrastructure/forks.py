"""A forked process shares its parent's connections, locks and worker id, so it may use none."""

import os

from sagafold.domain.errors import StoreError


class Forks:
    count = 0
    """How many lie between the first process and this one. Cheaper to ask than the pid."""

    @classmethod
    def note(cls) -> None:
        cls.count += 1


def opened_before_fork(description: str) -> StoreError:
    return StoreError(
        f"{description} was opened before this process was forked; "
        "create the Engine in each process, after the fork"
    )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Forks.note)
