import threading

import pytest

from shadows_core.atomic import atomic_file, atomic_folder, first_to_finish, link_or_copy


def test_a_failed_write_leaves_the_old_content_and_no_scratch(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/file").write_text("old")
    for writer, target in ((atomic_file, "folder/file"), (atomic_folder, "folder")):
        with pytest.raises(ZeroDivisionError), writer(tmp_path / target) as scratch:
            (scratch / "file" if scratch.is_dir() else scratch).write_text("new")
            raise ZeroDivisionError
    assert [path.name for path in tmp_path.rglob("*")] == ["folder", "file"]
    assert (tmp_path / "folder/file").read_text() == "old"


def test_a_folder_is_replaced_whole_and_linked_without_a_copy(tmp_path):
    for name in ("old", "new"):
        with atomic_folder(tmp_path / "folder") as scratch:
            (scratch / name).write_text(name)
    link_or_copy(tmp_path / "folder", tmp_path / "twin")
    assert [path.name for path in (tmp_path / "twin").iterdir()] == ["new"]
    assert (tmp_path / "twin/new").samefile(tmp_path / "folder/new")


def test_of_writers_that_race_one_wins_whole(tmp_path):
    together = threading.Barrier(4)

    def write(name):
        with first_to_finish(tmp_path / "state") as scratch:
            for file in "ab":
                (scratch / file).write_text(name)
            together.wait()
        finished.append(name)

    finished, threads = [], [threading.Thread(target=write, args=[name]) for name in "wxyz"]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(finished) == 4 and [path.name for path in tmp_path.iterdir()] == ["state"]
    assert len({path.read_text() for path in tmp_path.glob("state/*")}) == 1
