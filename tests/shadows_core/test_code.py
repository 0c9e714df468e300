import importlib

import pytest

from shadows_core.code import code_files, code_fingerprint
from shadows_core.errors import InputError

FILES = {
    "my_op.py": (
        '"""Docs."""\nfrom typing import TYPE_CHECKING\nimport numpy\n'
        "if TYPE_CHECKING:\n    import only_types\n"
        "if not TYPE_CHECKING:\n    SHORTEST = 5\n"
        "try:\n    from . import mine\nexcept ImportError:\n    pass\n"
        "def run():\n    from mine import deep\n    return 1\n"
    ),
    "mine/__init__.py": "",
    "mine/deep.py": "from . import deeper\n",
    "mine/deeper.py": "LIMIT = 1\n",
    "mine/unused.py": "",
    "only_types.py": "",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    return tmp_path


def test_imports_are_followed_through_the_users_own_code(folder):
    assert set(code_files("my_op")) == {"my_op", "mine", "mine.deep", "mine.deeper"}


@pytest.mark.parametrize(
    ("name", "old", "new", "counts"),
    [
        ("mine/deeper.py", "1", "22", True),
        ("my_op.py", "return 1", "return 22", True),
        ("my_op.py", "SHORTEST = 5", "SHORTEST = 50", True),
        ("my_op.py", "only_types", "more_types_only", False),
        ("my_op.py", "Docs", "Other words", False),
        ("my_op.py", "return 1", "return (1)  # why", False),
    ],
)
def test_only_what_can_run_counts(folder, name, old, new, counts):
    before = code_fingerprint("my_op")
    (folder / name).write_text(FILES[name].replace(old, new))
    assert (code_fingerprint("my_op") != before) == counts


def test_a_syntax_error_names_its_line(folder):
    (folder / "mine/deeper.py").write_text("\nLIMIT = = 1\n")
    with pytest.raises(InputError, match=r"deeper\.py line 2"):
        code_fingerprint("my_op")


@pytest.mark.parametrize("stage", ["tasks", "spectra", "evaluate"])
def test_an_edit_to_the_trainer_or_the_report_outdates_no_measurement(stage):
    others = ("train", "diagnostics.report", "pipeline.execution")
    assert not [name for name in code_files(f"pipeline.stages.{stage}") if name.startswith(others)]
