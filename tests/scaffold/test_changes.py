import pytest

from fanflow.errors import FlowError
from fanflow.scaffold.changes import Change, apply
from tests.support.projects import files_in

CHANGES = [
    Change("kept.txt", b"old", b"new"),
    Change("gone.txt", b"old", None),
    Change("a/b/new.txt", None, b"new"),
]


@pytest.fixture
def folder(tmp_path):
    for name in ("kept.txt", "gone.txt", "a_file"):
        (tmp_path / name).write_bytes(b"old")
    return tmp_path


def test_files_are_written_added_and_removed(folder):
    apply(folder, CHANGES)
    assert files_in(folder) == {"a/b/new.txt": b"new", "a_file": b"old", "kept.txt": b"new"}


def test_a_failed_write_undoes_the_ones_before_it(folder):
    before = files_in(folder)
    with pytest.raises(FlowError, match="cannot be written"):
        apply(folder, [*CHANGES, Change("a_file/under.txt", None, b"new")])
    assert files_in(folder) == before
    assert not (folder / "a").exists()


def test_ctrl_c_undoes_what_was_written(folder):
    def interrupted():
        yield from CHANGES
        raise KeyboardInterrupt

    before = files_in(folder)
    with pytest.raises(KeyboardInterrupt):
        apply(folder, interrupted())
    assert files_in(folder) == before
    assert not (folder / "a").exists()


def test_a_link_stays_a_link_and_a_mode_is_kept(folder):
    (folder / "link").symlink_to("kept.txt")
    (folder / "kept.txt").chmod(0o750)
    apply(folder, [Change("link", b"old", b"new")])
    assert (folder / "link").is_symlink()
    assert (folder / "kept.txt").read_bytes() == b"new"
    assert (folder / "kept.txt").stat().st_mode & 0o777 == 0o750
