import gzip

import pytest

from data_tools.errors import InputError
from data_tools.io.text_files import read_json, read_text


@pytest.mark.parametrize(("saved_as", "flag"), [("utf-8-sig", "utf-8"), ("utf-16", "utf-16")])
def test_marks_and_line_endings_leave_no_trace(tmp_path, saved_as, flag):
    (tmp_path / "file").write_bytes("café\r\na\rb\n".encode(saved_as))
    assert read_text(tmp_path / "file", flag) == "café\na\nb\n"


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (b"\n" * 20_000 + b"caf\xe9", "utf-8", "line 20001: not utf-8.*--encoding"),
        ("[1]".encode("utf-16"), "utf-8", "--encoding utf-16"),
        ("[1]".encode("utf-16-le"), "utf-8", "--encoding utf-16"),
        (b"[1]", "klingon", "--encoding klingon is unknown"),
        (b"[1,\n 2 3]", "utf-8", "line 2, column 4: not valid JSON"),
        (None, "utf-8", "can't be read"),
    ],
    ids=["latin", "utf-16", "utf-16 without a mark", "unknown", "syntax", "missing"],
)
def test_a_fault_is_named_with_its_place_and_remedy(tmp_path, content, encoding, message):
    if content:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_json(tmp_path / "file", encoding)


def test_gzipped_text_is_the_same_text(tmp_path):
    (tmp_path / "file.GZ").write_bytes(gzip.compress("café\r\na\n".encode("utf-8-sig")))
    assert read_text(tmp_path / "file.GZ") == "café\na\n"


@pytest.mark.parametrize(
    "content", [b"plain text", gzip.compress(b"a fox" * 99)[:-9]], ids=["plain", "cut"]
)
def test_a_file_that_cannot_be_unpacked_is_named(tmp_path, content):
    (tmp_path / "file.gz").write_bytes(content)
    with pytest.raises(InputError, match=r"file\.gz can't be unpacked"):
        read_text(tmp_path / "file.gz")


def test_the_size_limit_holds_for_the_unpacked_text(tmp_path, monkeypatch):
    monkeypatch.setattr("data_tools.io.text_files.MAX_FILE_BYTES", 1000)
    (tmp_path / "file.gz").write_bytes(gzip.compress(b"a" * 1001))
    with pytest.raises(InputError, match="larger than the limit"):
        read_text(tmp_path / "file.gz")


@pytest.mark.parametrize(
    ("content", "encoding", "place"),
    [
        ("café".encode(), "cp1252", "file"),
        ("ok".encode("utf-8-sig"), "latin-1", "file"),
        ("café\r\n".encode("cp1252") + "naïve".encode(), "cp1252", "file, line 2"),
        ("你好".encode(), "gbk", "file"),
    ],
)
def test_another_encoding_never_garbles_utf8(tmp_path, content, encoding, place):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=f"{place}: UTF-8 text, which --encoding {encoding} would"):
        read_text(tmp_path / "file", encoding)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("café’s", "cp1252"),
        ("Лиса спит", "cp1251"),
        ("一只狐狸在睡觉\n一只", "gbk"),
        ("狐", "utf-16"),
    ],
)
def test_text_in_the_named_encoding_is_read(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file", encoding) == text
