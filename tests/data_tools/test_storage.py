import os
import stat

import pytest

from data_tools.errors import InputError
from data_tools.io.storage import atomic_write, remove_partials, write_output


def write(path, text):
    with write_output(path, "--out") as file:
        file.write(text.encode())


def test_an_output_replaces_only_what_was_written_there(tmp_path):
    write(path := tmp_path / "results.json", "first")
    write(path, "second")
    assert path.read_text() == "second"
    path.write_text("edited by its owner")
    with pytest.raises(InputError, match=r"--out .*results\.json is there already"):
        write(path, "third")
    assert path.read_text() == "edited by its owner"


def test_an_output_fills_an_empty_file_and_keeps_a_link(tmp_path):
    (target := tmp_path / "empty").touch()
    (link := tmp_path / "link").symlink_to(target)
    write(link, "text")
    assert (link.is_symlink(), target.read_text()) == (True, "text")


def test_an_output_never_replaces_a_folder_or_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for path in (tmp_path, pipe):
        with pytest.raises(InputError, match="is there already"):
            write(path, "text")
    assert pipe.is_fifo()


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (path := tmp_path / "private.txt").touch(0o600)
    with atomic_write(path) as file:
        file.write(b"text")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_only_the_partial_files_of_the_named_files_are_removed(tmp_path):
    kept = {".a.txt.partial", ".b.txt.0123abcd.partial", ".thesis.partial"}
    for name in (*kept, ".a.txt.0123abcd.partial"):
        (tmp_path / name).touch()
    remove_partials([tmp_path / "a.txt"])
    assert {path.name for path in tmp_path.iterdir()} == kept
