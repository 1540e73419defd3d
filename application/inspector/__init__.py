"""The inspector: a read-only web view of a store. It needs the `ui` extra."""

from sagafold.inspector.app import create_app

__all__ = ["create_app"]
