"""A fake outside world for generated sagas, which keeps track of every effect and undo."""

from sagafold.worker.context import context


class FakeWorld:
    """It deduplicates by idempotency key, as a good service does."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.standing: dict[str, str] = {}
        """The step that made each effect, by its key."""
        self.undone: dict[str, str] = {}
        """The key of the undo, by the key of the effect."""
        self.log: list[tuple[str, str]] = []
        """("do" or "undo", the effect's key), each time that the world changed."""
        self.complaints: list[str] = []
        """Undos of what was never done, and second undos under another key."""

    def observe(self) -> list[str]:
        return sorted(self.standing.values())

    def do(self) -> str:
        """Have the running step's effect, and return its key."""
        running = context()
        key = running.idempotency_key
        if key not in self.standing and key not in self.undone:
            self.standing[key] = running.step
            self.log.append(("do", key))
        return key

    def undo(self, key: str | None = None, *, uncertain: bool = False) -> None:
        """Undo the effect with this key, by default that of the step being undone."""
        running = context()
        key, by = key or running.step_idempotency_key or "", running.idempotency_key
        if key in self.standing:
            del self.standing[key]
            self.log.append(("undo", key))
        elif key not in self.undone and not uncertain:
            self.complaints.append(f"{running.step} ({key}) was undone, but never done")
        if self.undone.setdefault(key, by) != by and not uncertain:
            self.complaints.append(f"{running.step} ({key}) was undone twice")
