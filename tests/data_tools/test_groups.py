"""Captions without photographs, as people save them."""

import gzip

import pytest

from data_tools.errors import InputError
from data_tools.text.groups import read_groups

SINGLE = [("A dog runs.",), ("Ein Café",)]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "A dog runs.\nEin Café", SINGLE),
        ("a.txt", "\ufeff\r\n A dog\t runs. \r\n\r\n...\r\nEin Café\r\n", SINGLE),
        ("a.txt.gz", "A dog runs.\nEin Café\n", SINGLE),
        ("a.txt", '{"caption": "A dog runs."}\n{"text": "Ein Café"}', SINGLE),
        ("a.jsonl", '"A dog runs."\n["Ein Café", ""]', SINGLE),
        ("a.jsonl.gz", '{"image": 1, "captions": ["A", "B"]}\n{"captions": []}', [("A", "B")]),
    ],
)
def test_every_way_of_writing_them_gives_the_same_groups(name, text, expected, tmp_path):
    (tmp_path / name).write_bytes((gzip.compress if ".gz" in name else bytes)(text.encode()))
    assert [group.captions for group in read_groups(tmp_path / name)] == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "\n\n", "holds no captions"),
        ("a.csv", "image,caption\n1.jpg,A dog", "is a table"),
        ("a.json", '[\n {"caption": "A dog"}\n]', "one JSON document"),
        ("a.jsonl", '{"captions": ["A"]}\n{"captions": ["B"', "line 2"),
        ("a.jsonl", '{"captions": ["A"]}\n{"sentences": ["B"]}', "line 2: there is no text"),
        ("a.txt", "A dog\n" + "word " * 500, "line 2: a caption has over 2,000"),
    ],
)
def test_other_files_are_refused_with_their_line(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_groups(tmp_path / name)
