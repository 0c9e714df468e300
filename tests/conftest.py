import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real text, benchmarks and reference values that SHADOWS_SHARED names."""
    folder = os.environ.get("SHADOWS_SHARED")
    if not folder:
        pytest.skip("SHADOWS_SHARED names no folder of outside data")
    return Path(folder).resolve()
