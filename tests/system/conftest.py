import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import Gate
from machine import machine  # noqa: F401
from plant import plant  # noqa: F401


@pytest.fixture
def gate() -> Iterator[Gate]:
    """In a folder with a short path, for sockets, that other users can pass through."""
    folder = Path(tempfile.mkdtemp(prefix="hg-")).resolve()
    folder.chmod(0o755)
    gate = Gate(folder)
    yield gate
    try:
        gate.close()
    finally:
        if gate.log.exists():
            print(gate.log.read_text(errors="replace")[-4000:])
        shutil.rmtree(folder, ignore_errors=True)
