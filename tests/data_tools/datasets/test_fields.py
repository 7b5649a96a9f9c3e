"""Fields at any depth, --where, languages, URLs, and splits in numbers or true/false columns."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_tools.datasets import DataSource, load_dataset
from data_tools.errors import InputError


def captions(dataset):
    return {example.name: example.captions for example in dataset.examples}


def splits(dataset):
    return [example.split for example in dataset.examples]


def result(text, name="caption"):
    return {"from_name": name, "value": {"text": [text]}}


def test_label_studio_with_predictions_other_questions_and_skipped_tasks(write):
    task = {
        "data": {"image": "/data/upload/3/0a1b2c3d-fox.jpg"},
        "annotations": [
            {"was_cancelled": False, "result": [result("A fox"), result("Blurred", "note")]},
            {"was_cancelled": True, "result": [result("Skip")]},
        ],
        "predictions": [{"result": [result("A dog")]}],
    }
    undone = {"data": {"image": "/data/local-files/?d=photos%2Fcat.jpg"}, "annotations": []}
    folder = write({"export.json": [task, undone], "fox.jpg": "", "photos/cat.jpg": ""})
    with pytest.raises(InputError, match=r"predictions\.result\.value\.text: 'A dog'"):
        load_dataset(DataSource(folder, caption_column="text"))
    field, where = "annotations.result.value.text", ("annotations.result.from_name=caption",)
    dataset = load_dataset(DataSource(folder, caption_column=field, where=where))
    assert [(each.path.name, *each.captions) for each in dataset.examples] == [("fox.jpg", "A fox")]
    problems = load_dataset(DataSource(folder, caption_column=field)).problems
    assert problems[-1].endswith("without captions are left out: cat.jpg")


@pytest.mark.parametrize(
    "cell", ['"{""long"": ""A fox"", ""n"": 1}"', "\"{'long': 'A fox', 'ok': True}\""]
)
def test_json_inside_a_cell(read, cell):
    for header in ["image,meta", "image,caption"]:
        with pytest.raises(InputError, match=r"\.long: 'A fox'"):
            read(f"{header}\na.jpg,{cell}\n")
        assert captions(read(f"{header}\na.jpg,{cell}\n", caption_column="long")) == {
            "a.jpg": ("A fox",)
        }


def test_images_and_captions_in_one_list_stay_paired(read):
    photos = [{"file": "a.jpg", "caption": "A fox"}, {"file": "b.jpg", "caption": "A dog"}]
    albums = [{"split": "train", "photos": photos}]
    assert captions(read(albums, "c.json")) == {"a.jpg": ("A fox",), "b.jpg": ("A dog",)}


def test_a_nested_field_of_an_object_that_is_keyed_by_image(read):
    document = {name: {"texts": {"long": f"A {name}", "short": "x"}} for name in ["fox", "dog"]}
    assert captions(read(document, "c.json", caption_column="long"))["fox"] == ("A fox",)


def test_a_labels_description_is_not_taken_for_a_caption(read):
    with pytest.raises(InputError, match=r"labels\.description: 'Dog'"):
        read([{"image": "a.jpg", "labels": [{"description": "Dog"}]}], "c.json")


def test_the_questions_of_a_conversation_are_never_captions(read):
    turns = [{"from": "human", "value": "Say."}, {"from": "gpt", "value": "A fox"}]
    dataset = read([{"image": "a.jpg", "chat": turns}], "c.json", caption_column="value")
    assert captions(dataset) == {"a.jpg": ("A fox",)}


EN, DE = {"lang": "en", "text": "A fox"}, {"lang": "de", "text": "Ein Fuchs"}


@pytest.mark.parametrize(
    "files",
    [
        {"c.json": [{"image": "a.jpg"} | each for each in (EN, DE)]},
        {"c.json": [{"image": "a.jpg", "captions": [EN, DE]}]},
        {"c.json": [{"image": "a.jpg", "captions": {key: [EN[key], DE[key]] for key in EN}}]},
        {"c.json": [{"image": "a.jpg", "text": each["text"], "meta": each} for each in (EN, DE)]},
        {
            "c.json": {
                "images": [{"id": 1, "file_name": "a.jpg"}],
                "annotations": [{"image_id": 1} | each for each in (EN, DE)],
            }
        },
        {f"part-{n}.jsonl": {"image": "a.jpg"} | each for n, each in enumerate((EN, DE))},
        {"a.jpg": "", "a.json": EN, "b.jpg": "", "b.json": DE},
    ],
)
def test_a_language_is_chosen_wherever_it_is_stated(write, files):
    folder = write(files)
    with pytest.raises(InputError, match=r"several languages.*lang=de.*: de, en"):
        load_dataset(DataSource(folder), need_images=False)
    dataset = load_dataset(DataSource(folder, where=("lang=en",)), need_images=False)
    assert captions(dataset) == {"a.jpg": ("A fox",)}


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"c.token": "a.jpg#enc#0 A fox\na.jpg#zhc#0 狐狸"}, {"where": ("language=enc",)}),
        (
            {"c.json": {"de": {"a.jpg": "Ein Fuchs"}, "en": {"a.jpg": "A fox"}}},
            {"where": ("key=en",)},
        ),
        ({"de/a.txt": "Ein Fuchs", "en/a.txt": "A fox"}, {"where": ("folder=en",)}),
        ({"a.de.txt": "Ein Fuchs", "a.en.txt": "A fox"}, {"caption_column": "en.txt"}),
    ],
)
def test_translations_without_a_column_are_not_mixed_either(write, files, flags):
    folder = write(files | {"a.jpg": ""})
    with pytest.raises(InputError, match=r"--where|--caption-column"):
        load_dataset(DataSource(folder))
    assert captions(load_dataset(DataSource(folder, **flags))) == {"a.jpg": ("A fox",)}


@pytest.mark.parametrize(
    ("where", "names"),
    [
        (["stars=5"], "ab"),
        (["ok=true"], "ac"),
        (["stars=5", "ok=True"], "a"),
        (["stars=1", "stars=5"], "abc"),
        (["tags=red"], "b"),
        (["note="], "bc"),
        (["note=a=b"], "a"),
    ],
)
def test_where_keeps_the_records_with_a_value(read, where, names):
    records = [
        {"image": "a", "stars": 5, "ok": True, "tags": [], "note": "a=b"},
        {"image": "b", "stars": 5.0, "ok": False, "tags": ["old", "red"], "note": None},
        {"image": "c", "stars": 1, "ok": True},
    ]
    dataset = read([each | {"text": ["A", "B"]} for each in records], "c.json", where=tuple(where))
    assert captions(dataset) == dict.fromkeys(names, ("A", "B"))


@pytest.mark.parametrize(
    ("urls", "names"),
    [
        (["https://x.org/a%20b.jpg?w=1/2", "https://x.org/a%20b.jpg?w=3"], ["a b.jpg"]),
        (["https://x.org/photo-1?w=9", "s3://x/c.png"], ["c.png", "photo-1"]),
        (["https://x.org/i.php?id=1", "https://x.org/i.php?id=2"], ["i.php?id=1", "i.php?id=2"]),
        (["100%20.jpg", "what?.jpg"], ["100%20.jpg", "what?.jpg"]),
    ],
)
def test_a_url_is_named_after_its_file(read, urls, names):
    assert list(captions(read([{"image": url, "text": "A"} for url in urls], "c.json"))) == names


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("train,val,test", ["1,0,0", "0,1,0", "0,0,1"], ["train", "val", "test"]),
        ("is_val,isTest", ["FALSE,FALSE", "TRUE,FALSE", "FALSE,TRUE"], ["train", "val", "test"]),
        ("Training set,Validation set", ["x,", ",x", ","], ["train", "val", "test"]),
        ("is_test", ["no", "yes"], ["train", "test"]),
        ("is_train", ["1.0", "0.0"], ["train", "test"]),
        ("split", ["0", "1", "2", "0", "0"], ["train", "val", "test", "train", "train"]),
    ],
)
def test_splits_in_true_false_columns_or_in_numbers(read, header, rows, expected):
    lines = [f"image,text,{header}", *(f"{n}.jpg,A fox,{row}" for n, row in enumerate(rows))]
    assert splits(read("\n".join(lines))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,text,train,test\na.jpg,A,1,1\nb.jpg,B,1,0", "in two splits"),
        ("image,text,split\na.jpg,A,0\nb.jpg,B,1\nc.jpg,C,2", "'1' is unknown"),
    ],
)
def test_splits_that_are_unclear_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_picture_of_a_train_is_no_split(read):
    [problem] = read("image,text,train,bus\na.jpg,A,1,0\nb.jpg,B,0,1").problems
    assert "looks like a split, but isn't used" in problem


@pytest.mark.parametrize("column", [None, "sentences.raw", "raw"])
def test_parquet_with_labels_for_splits_and_nested_sentences(tmp_path, column):
    table = pa.table(
        {
            "filename": ["a.jpg", "b.jpg", "c.jpg"],
            "split": [1, 2, 0],
            "sentences": [{"tokens": [["a"]], "raw": [text]} for text in "ABC"],
            "embedding": [[0.5]] * 3,
        }
    )
    features = {"split": {"names": ["test", "train", "validation"], "_type": "ClassLabel"}}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(about), tmp_path / "c.parquet")
    dataset = load_dataset(DataSource(tmp_path, caption_column=column), need_images=False)
    found = [(each.split, *each.captions) for each in dataset.examples]
    assert found == [("train", "A"), ("val", "B"), ("test", "C")]
