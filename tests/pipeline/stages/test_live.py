import json

import pytest

from pipeline.stages.train.live import live_tracker
from shadows_core.errors import InputError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    from dvc.repo import Repo

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))
    monkeypatch.setenv("DVC_NO_ANALYTICS", "1")
    Repo.init(no_scm=True).close()
    return tmp_path / "live"


def test_a_run_without_points_still_leaves_what_dvc_expects(folder):
    with live_tracker(folder):
        pass
    assert json.loads((folder / "metrics.json").read_text()) == {}
    assert (folder / "plots").is_dir()


def test_a_full_disk_gives_a_message(folder, full_disk):
    message = r"DVCLive cannot write.*free some space"
    with pytest.raises(InputError, match=message), full_disk(), live_tracker(folder):
        pass
    with live_tracker(folder) as log, pytest.raises(InputError, match=message), full_disk():
        log(1, {"loss": 1.0})
