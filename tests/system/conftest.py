import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import Gate


@pytest.fixture
def gate() -> Iterator[Gate]:
    """In a folder with a short path, for sockets, that other users can pass through."""
    folder = Path(tempfile.mkdtemp(prefix="hg-")).resolve()
    folder.chmod(0o755)
    gate = Gate(folder)
    yield gate
    gate.close()
    if gate.log.exists():
        print(gate.log.read_text(errors="replace")[-4000:])
    shutil.rmtree(folder, ignore_errors=True)
