"""Reference outputs and real data, which lie beside the checkout and are not part of it."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("JEVJAX_SHARED", Path(__file__).resolve().parents[2] / "shared"))


def shared(relative):
    """The path under the shared folder; skips the test when it is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs {path}")
    return path
