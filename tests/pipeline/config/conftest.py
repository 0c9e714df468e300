import pytest


@pytest.fixture
def study(make_study, monkeypatch):
    study = make_study()
    monkeypatch.chdir(study.root)
    return study
