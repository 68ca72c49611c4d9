import errno
import os
import tempfile
import threading
from pathlib import Path

import pytest

from widemargin import InputError
from widemargin.runtime.files import atomic_write, check_writable

posix = pytest.mark.skipif(os.name == "nt", reason="needs modes, FIFOs or files without a name")


def write(path, content, then=None):
    with atomic_write(path) as file:
        file.write(content)
        if then:
            raise then


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failure_leaves_the_older_file_and_nothing_else(tmp_path, failure):
    (tmp_path / "f").write_text("old")
    with pytest.raises(failure):
        write(tmp_path / "f", b"new", then=failure)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@posix
def test_a_link_and_the_older_files_mode_are_kept(tmp_path):
    target, link = tmp_path / ("long" * 62), tmp_path / "link"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    write(link, b"new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


@posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    write(pipe, b"new")
    reader.join(10)
    assert (received, pipe.is_fifo()) == ([b"new"], True)


def test_an_unwritable_path_is_found_without_leaving_a_trace(tmp_path):
    check_writable(tmp_path / "f")
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="folder does not exist"):
        check_writable(tmp_path / "absent" / "f")
    with pytest.raises(InputError, match="it is a folder"):
        check_writable(tmp_path)


@posix
@pytest.mark.parametrize("can_link", [True, False])
def test_a_draft_has_no_name_that_a_kill_could_leave(tmp_path, monkeypatch, can_link):
    if not can_link:  # as a kernel without O_TMPFILE sees that flag
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY, raising=False)
        monkeypatch.setattr(tempfile, "_O_TMPFILE_WORKS", False, raising=False)
    (tmp_path / "usual").touch()
    with atomic_write(tmp_path / "f") as file:
        file.write(b"new" * 100_000)
        file.flush()
        assert [path.name for path in tmp_path.iterdir()] == ["usual"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f", "usual"]
    assert (tmp_path / "f").read_bytes() == b"new" * 100_000
    assert (tmp_path / "f").stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.fixture
def held(tmp_path, monkeypatch):
    """A file that is open, as in Excel. Only Windows minds, so elsewhere its refusal is added."""
    path = tmp_path / "results.csv"
    path.write_text("old")

    def refusing(move):
        def refuse(source, target):
            if path in (source, target):
                raise PermissionError(errno.EACCES, "Access is denied")
            return move(source, target)

        return refuse

    if os.name != "nt":
        monkeypatch.setattr(Path, "rename", refusing(Path.rename))
        monkeypatch.setattr(Path, "replace", refusing(Path.replace))
    with path.open():
        yield path


def test_a_file_that_is_held_open_is_refused_before_the_work(held):
    with pytest.raises(InputError, match=r"results\.csv: it is open in another program"):
        check_writable(held)


def test_the_work_is_kept_if_the_file_was_opened_meanwhile(held):
    with pytest.raises(InputError, match=r"results\.csv: it is open in another") as caught:
        write(held, b"new")
    (kept,) = set(held.parent.iterdir()) - {held}
    assert (held.read_text(), kept.read_text(), kept.suffix) == ("old", "new", ".csv")
    assert str(kept) in str(caught.value)
