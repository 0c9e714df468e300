import runpy
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def synthetic(pytestconfig):
    """perf/synthetic_study.py: the files of finished runs, with planted effects."""
    return SimpleNamespace(**runpy.run_path(str(pytestconfig.rootpath / "perf/synthetic_study.py")))
