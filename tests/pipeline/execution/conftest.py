import pytest


@pytest.fixture
def study_folder(make_study):
    """A study's folder and DVC repository, for a test to write its own stages in."""
    study = make_study()
    (study.root / "dvc.yaml").write_text("stages: {}\n")
    return study
