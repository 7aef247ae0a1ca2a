"""What a killed process leaves is cleared away, and what a living one holds is not."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import filelock
import pytest

from ewa.cli.outputs import claimed
from samplers.storage.atomic import atomic_file
from tests.conftest import ROOT


@contextmanager
def paused_within(block, folder):
    """Another process, which stays in this `with` block until its standard input is closed."""
    script = f"""
import pathlib, sys
from ewa.cli.outputs import claimed
from samplers.storage.atomic import atomic_file
folder = pathlib.Path(sys.argv[1])
with {block} as stream:
    stream and stream.write(b"theirs")
    print(flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", script, folder], env=environment, **pipes) as process:
        assert process.stdout.readline()
        yield process


def write(path):
    with atomic_file(path) as stream:
        stream.write(b"ours")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.slow
def test_the_next_write_removes_a_killed_writers_draft_and_no_other_file(tmp_path):
    (foreign := tmp_path / f".{'0' * 32}.tmp").touch()
    with paused_within("atomic_file(folder / 'a')", tmp_path) as writer:
        writer.kill()
    assert len(list(tmp_path.glob(".*.tmp"))) == 2
    write(tmp_path / "b")
    assert names(tmp_path) == [foreign.name, "b"]


@pytest.mark.slow
def test_a_writer_in_another_process_keeps_its_draft(tmp_path):
    with paused_within("atomic_file(folder / 'a')", tmp_path) as writer:
        write(tmp_path / "a")
    assert writer.returncode == 0 and names(tmp_path) == ["a"]
    assert (tmp_path / "a").read_bytes() == b"theirs"


def test_threads_that_write_into_one_folder(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [tmp_path / "a", tmp_path / "b"] * 50))
    assert names(tmp_path) == ["a", "b"]


@pytest.mark.slow
def test_a_folder_is_refused_until_its_holder_is_killed(tmp_path):
    with paused_within("claimed(folder)", tmp_path) as holder:
        for _ in range(2):  # a refused run must leave the lock in place
            with pytest.raises(ValueError, match="another run is writing"), claimed(tmp_path):
                pass
        holder.kill()
    with claimed(tmp_path):
        write(tmp_path / "a")
    assert names(tmp_path) == ["a"]


def test_a_new_folder_that_stays_empty_is_removed(tmp_path):
    with claimed(tmp_path / "new"):
        assert names(tmp_path) == ["new"]
    assert names(tmp_path) == []


def test_a_file_system_without_locks(tmp_path, monkeypatch, capsys):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with claimed(tmp_path):
        write(tmp_path / "a")
    assert names(tmp_path) == ["a"] and "cannot be locked" in capsys.readouterr().err


def test_a_private_files_draft_is_private_and_a_new_file_follows_the_umask(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "usual").touch()
    with atomic_file(tmp_path / "private") as stream:
        assert not os.fstat(stream.fileno()).st_mode & 0o077
    with atomic_file(tmp_path / "new"):
        pass
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_file_system_with_no_lock_service_is_left_clean(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "no locks")

    monkeypatch.setattr("fcntl.flock", refuse)
    with atomic_file(tmp_path / "model.ewa") as stream:
        stream.write(b"1")
    assert [path.name for path in tmp_path.iterdir()] == ["model.ewa"]


def test_the_folder_is_synced_after_the_rename(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda one: synced.append((os.fstat(one).st_ino, (tmp_path / "new").exists())))
    with atomic_file(tmp_path / "new"):
        pass
    assert synced[-1] == (tmp_path.stat().st_ino, True)
