"""Text files beside images, Parquet, workbooks, and files that can't be read."""

import gzip
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_tools.datasets import DataSource, load_dataset
from data_tools.errors import InputError

INPUTS = Path(__file__).parents[2] / "inputs"


def contents(folder, **flags):
    examples = load_dataset(DataSource(folder, **flags)).examples
    return [(each.name, each.path.read_text(), *each.captions) for each in examples]


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("{}.txt", "{}.jpg"),
        ("x/y/{}.TXT", "x/y/{}.jpg"),
        ("{}.jpg.txt", "{}.jpg"),
        ("{}.caption", "{}.jpg"),
        ("captions/{}.txt", "images/{}.jpg"),
    ],
)
def test_a_text_file_for_each_image(write, text, image):
    files = {"notes.txt": "1 buy milk\n2 call home", "labels.json": {"0": "fox"}}
    files |= {"about.json": {"name": "Our own photos", "note": "From the zoo"}}
    for name, lines in {"a": "\ufeffA fox, red\r\n\r\nRed\r\n", "test": "A dog"}.items():
        files |= {text.format(name): lines, image.format(name): name}
    assert contents(write(files)) == [
        ("a.jpg", "a", "A fox, red", "Red"),
        ("test.jpg", "test", "A dog"),
    ]


def test_a_json_file_for_each_image(write):
    files = {
        "a.jpg": "a",
        "a.json": {"caption": "A fox"},
        "b.jpg": "b",
        "b.json": {"text": ["A dog"]},
    }
    assert contents(write(files)) == [("a.jpg", "a", "A fox"), ("b.jpg", "b", "A dog")]


@pytest.mark.parametrize(
    ("name", "content"), [("a.json", {"a.jpg": ["A fox"]}), ("a.txt", "a.jpg,A fox")]
)
def test_an_annotation_file_may_share_its_name_with_an_image(write, name, content):
    folder = write({name: content, "a.jpg": "a"})
    assert contents(folder) == [("a.jpg", "a", "A fox")]
    assert load_dataset(DataSource(folder)).problems == ()


def test_text_files_may_lie_apart_from_the_images(write):
    folder = write({"text/a.txt": "A fox", "text/b.txt": "A dog", "p/a.png": "a", "p/b.png": "b"})
    expected = [("a.png", "a", "A fox"), ("b.png", "b", "A dog")]
    assert contents(folder / "text", images=folder / "p") == expected


def test_text_files_in_a_folder_for_each_split(write):
    files = {f"{split}/1.{kind}": split for split in ["train", "val"] for kind in ["jpg", "txt"]}
    dataset = load_dataset(DataSource(write(files | {"val/2.jpg": "", "val/3.txt": "Lost"})))
    assert [(each.split, *each.captions) for each in dataset.examples] == [
        ("train",) * 2,
        ("val",) * 2,
    ]
    assert [problem.rpartition(": ")[2] for problem in dataset.problems] == ["3.txt", "2.jpg"]


def test_a_table_wins_over_text_files_with_a_warning(write):
    files = {"metadata.csv": "image,text\na.jpg,A fox", "a.jpg": "a", "a.txt": "fox, red"}
    assert contents(folder := write(files)) == [("a.jpg", "a", "A fox")]
    assert "text files beside the images" in load_dataset(DataSource(folder)).problems[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "0 0.5 0.1", "a.jpg": "", "b.txt": "1 0.5 0.2", "b.jpg": ""}, "hold no words"),
        ({"x.txt": "A fox", "x.jpg": "", "x.png": ""}, "fits several images.*x.txt"),
        ({"a.xml": "", "b.xml": "", "a.jpg": ""}, "2 x .xml, 1 x .jpg.*XML.*CSV"),
        ({"images.tar.gz": ""}, "an archive. Unpack it"),
        ({"c.json": {"model": {"size": 1}, "step": 2}}, "keys 'model', 'step'"),
        ({"c.json": "version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({"c.parquet": "PAR1"}, "is damaged, or is no Parquet file"),
    ],
)
def test_a_refusal_names_what_was_found(write, files, message):
    with pytest.raises(InputError, match=message):
        load_dataset(DataSource(write(files)))


def as_arrow(columns):
    table, stream = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write(table)
    return stream.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("name", "kind", "as_bytes"),
    [("c.pkl", "a pickle", pickle.dumps), ("c.arrow", "Arrow", as_arrow)],
)
def test_the_recipe_in_a_refusal_works(tmp_path, name, kind, as_bytes):
    (tmp_path / name).write_bytes(as_bytes({"image": ["a"], "caption": ["A fox"]}))
    with pytest.raises(InputError, match=kind) as refusal:
        load_dataset(DataSource(tmp_path))
    recipe = str(refusal.value).partition("in Python: ")[2]
    subprocess.run([sys.executable, "-c", recipe], cwd=tmp_path, check=True)
    [example] = load_dataset(DataSource(tmp_path), need_images=False).examples
    assert example.captions == ("A fox",)


@pytest.mark.parametrize("name", ["clean.csv", "metadata.jsonl", "space-for-tab.token.txt"])
def test_a_gzipped_file_is_found_and_read(tmp_path, name):
    plain = INPUTS / "annotations" / name
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(plain.read_bytes()))
    found, expected = (load_dataset(DataSource(p, INPUTS / "images")) for p in (tmp_path, plain))
    assert found == expected


def picture(content, name=None):
    return {"bytes": content.encode(), "path": name}


def write_parquet(path, **columns):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize(
    "columns",
    [
        {"image": [picture("a", "a.jpg")], "caption_0": ["A fox"], "caption_1": ["Red"]},
        {"jpg": [b"a"], "file_name": ["a.jpg"], "captions": [["A fox", "Red"]]},
        {"image": [b"a"], "filename": ["a.jpg"], "mask": [b"m"], "text": [["A fox", "Red"]]},
        {"images": [[picture("a", "x/a.jpg")]], "sentences": [[{"raw": "A fox"}, {"raw": "Red"}]]},
        {"image": ["a.jpg"] * 2, "caption": ["A fox", "Red"], "embedding": [b"1", b"2"]},
        {
            "image": pa.array(
                [{"path": "a.jpg"}], pa.struct({"bytes": pa.binary(), "path": pa.string()})
            ),
            "text": [["A fox", "Red"]],
        },
    ],
)
def test_parquet_with_images_inside_or_beside(write, tmp_path, columns):
    write_parquet(tmp_path / "data.parquet", **columns)
    assert contents(write({"a.jpg": "a"})) == [("a.jpg", "a", "A fox", "Red")]


@pytest.mark.parametrize("name", [None, "image.jpg"])
def test_shards_and_splits_whose_images_have_no_names_of_their_own(tmp_path, name):
    shards = {
        "train-00000-of-00002": "aba",
        "train-00001-of-00002": "c",
        "validation-00000-of-00001": "d",
    }
    for shard, letters in shards.items():
        images = [picture(letter, name) for letter in letters]
        write_parquet(tmp_path / f"data/{shard}.parquet", image=images, text=list(letters))
    (tmp_path / "dataset_infos.json").write_text(
        json.dumps({"default": {"description": "Some letters"}})
    )
    unread = load_dataset(DataSource(tmp_path), need_images=False).examples
    examples = load_dataset(DataSource(tmp_path)).examples
    assert [each.name for each in examples] == [each.name for each in unread]
    assert sorted((each.path.read_text(), each.split, *each.captions) for each in examples) == [
        ("a", "train", "a", "a"),
        ("b", "train", "b"),
        ("c", "train", "c"),
        ("d", "val", "d"),
    ]


def test_images_are_unpacked_once_and_again_if_the_cache_or_the_file_changes(tmp_path, monkeypatch):
    path = tmp_path / "data.parquet"
    write_parquet(path, image=[picture("first", "a.jpg")], text=["A fox"])
    [example] = load_dataset(DataSource(path)).examples
    with monkeypatch.context() as patch:
        patch.delattr(pq.ParquetFile, "iter_batches")
        assert contents(path) == [("a.jpg", "first", "A fox")]
    example.path.write_text("cut")
    assert contents(path) == [("a.jpg", "first", "A fox")]
    write_parquet(path, image=[picture("second", "a.jpg")], text=["A fox"])
    assert contents(path) == [("a.jpg", "second", "A fox")]


def test_parquet_is_streamed_even_from_one_group_of_rows(tmp_path):
    images = [np.random.default_rng(n).bytes(2**17) for n in range(400)]
    table = pa.table({"image": images, "text": ["A fox"] * 400})
    pq.write_table(table, tmp_path / "data.parquet", write_batch_size=8)
    script = (
        "import sys, pyarrow; from data_tools.datasets import *\n"
        "print(len(load_dataset(DataSource(sys.argv[1]), need_images=False).examples))\n"
        "print(pyarrow.default_memory_pool().max_memory())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    count, peak = map(int, output.split())
    assert count == 400
    assert peak < 400 * 2**17 / 3


def test_without_pyarrow_the_message_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=re.escape('pip install ".[parquet]"')):
        load_dataset(DataSource(INPUTS / "layouts/parquet"))


def write_workbook(path, **sheets):
    """A sheet has its rows by their numbers."""
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for number, row in rows.items():
            for column, value in enumerate(row, start=1):
                page.cell(number, column, value)
    book.save(path)
    return load_dataset(DataSource(path), need_images=False)


def sheet(*rows):
    return dict(enumerate([["Image", "Caption"], *rows], start=1))


def test_a_sheet_with_a_title_numbers_and_line_breaks(tmp_path):
    rows = {3: ["My photos"], 5: ["Image", "Caption"], 6: [17, '"A fox",\nasleep'], 8: [18, ""]}
    dataset = write_workbook(tmp_path / "c.xlsx", Notes={1: ["Read me"]}, Data=rows)
    assert [(each.name, *each.captions) for each in dataset.examples] == [("17", '"A fox", asleep')]
    assert dataset.problems[0].endswith("sheet Data: empty captions are left out: line 8")


def test_sheets_are_splits_or_else_the_first_is_read(tmp_path):
    one, two = sheet(["a.jpg", "A fox"]), sheet(["b.jpg", "A dog"])
    examples = write_workbook(tmp_path / "c.xlsx", Val=one, Train=two).examples
    assert [(each.name, each.split) for each in examples] == [("a.jpg", "val"), ("b.jpg", "train")]
    dataset = write_workbook(tmp_path / "c.xlsx", English=one, German=two)
    assert [each.name for each in dataset.examples] == ["a.jpg"]
    assert dataset.problems[0].endswith("passed over: German")


def read_book(book, folder):
    book.save(folder / "c.xlsx")
    examples = load_dataset(DataSource(folder / "c.xlsx"), need_images=False).examples
    return [(each.name, each.split, *each.captions) for each in examples]


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_not_read(tmp_path, state):
    book = openpyxl.Workbook()
    for page, caption in [(book.active, "Old"), (book.create_sheet("New"), "New")]:
        page.append(["image", "caption"])
        page.append(["a.jpg", caption])
    book.active = 1
    book["Sheet"].sheet_state = state
    assert read_book(book, tmp_path) == [("a.jpg", "train", "New")]


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    rows = [["My photos"], ["image", "split", "caption"], ["a.jpg", "train", "A fox"]]
    rows += [[None, None, "Red"], ["b.jpg"], ["c.jpg", "val", "Tall"]]
    for row in [[], *rows]:
        book.active.append([None, *row])
    for cells in ["B2:D2", "B4:B5", "C4:C6", "D5:D6", "B7:B8", "C7:C8", "D7:D8"]:
        book.active.merge_cells(cells)
    assert read_book(book, tmp_path) == [
        ("a.jpg", "train", "A fox", "Red"),
        ("b.jpg", "train", "Red"),
        ("c.jpg", "val", "Tall"),
    ]
