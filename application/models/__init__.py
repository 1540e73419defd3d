"""State that a pydantic model validates, and knows how to read back."""

from sagafold.models.reading import as_mapping, patched, read, reread, updated_with_stored
from sagafold.models.schemas import Model
from sagafold.models.single_fields import encode_field, encode_item, read_field, read_item
from sagafold.models.storing import store
from sagafold.models.updates import (
    conform,
    encode_branch,
    encode_patch,
    encode_restart,
    encode_update,
    ignored,
    new_defaults,
)

__all__ = [
    "Model",
    "as_mapping",
    "conform",
    "encode_branch",
    "encode_field",
    "encode_item",
    "encode_patch",
    "encode_restart",
    "encode_update",
    "ignored",
    "new_defaults",
    "patched",
    "read",
    "read_field",
    "read_item",
    "reread",
    "store",
    "updated_with_stored",
]
