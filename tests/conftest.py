import os
import resource
import runpy
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def synthetic(pytestconfig):
    """perf/synthetic_study.py: the files of finished runs, with planted effects."""
    return SimpleNamespace(**runpy.run_path(str(pytestconfig.rootpath / "perf/synthetic_study.py")))


@pytest.fixture(scope="session")
def shared():
    """The folder of real text, benchmarks and reference values that SHADOWS_SHARED names."""
    folder = os.environ.get("SHADOWS_SHARED")
    if not folder:
        pytest.skip("SHADOWS_SHARED names no folder of outside data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def full_disk():
    """Within the context that it gives, no file grows past `room` bytes."""

    @contextmanager
    def full_disk(room=0):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return full_disk


@pytest.fixture(autouse=True)
def outside_any_study(monkeypatch):
    """A command enters its study for the rest of the process, which here goes on to other tests."""
    monkeypatch.setenv("SHADOWS_STUDY", "")
