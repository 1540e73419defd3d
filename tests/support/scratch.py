"""Where the tests' temporary files go."""

import os
import tempfile

_IN_MEMORY = "/dev/shm"
_ROOM = 2 * 2**30


def keep_files_in_memory():
    """Every commit waits for the disk, and no test cuts the power. `TMPDIR` overrules this."""
    if "TMPDIR" in os.environ or not os.access(_IN_MEMORY, os.W_OK):
        return
    found = os.statvfs(_IN_MEMORY)
    if found.f_bavail * found.f_frsize > _ROOM and not found.f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = _IN_MEMORY
