"""Splits that the data states are used, and what only looks like one is pointed out."""

import pytest

from data_tools.datasets import SPLITS, DataSource, load_dataset
from data_tools.errors import InputError

TABLE = "image,caption\na.jpg,A fox\nb.jpg,A dog\nc.jpg,A cat\nd.jpg,An owl\n"
STATED = [["a.jpg", "d.jpg"], ["b.jpg"], ["c.jpg"]]


def splits(dataset):
    return [[example.name for example in dataset.split(split)] for split in SPLITS]


def load(folder, **flags):
    return load_dataset(DataSource(folder, **flags), need_images=False)


def table(*rows, header="image,caption"):
    return "\n".join([header, *(f"{row},A fox" for row in rows)])


def in_folders(train, val, test):
    return [f"{train}/a.jpg", f"{val}/b.jpg", f"{test}/c.jpg", f"{train}/d.jpg"]


WAYS = {
    "joined names": {"mytrain.txt": "a\nd", "myval.txt": "b", "mytest.txt": "c"},
    "after a number": {"flickr8kval.txt": "b", "flickr8ktest.txt": "c"},
    "other words": {"trainset.txt": "a\nd", "val_ids.lst": "b", "test_split_v2.txt": "c"},
    "a plain list and another": {"val.txt": "b", "test_files.csv": "file\nc.jpg"},
    "labels": {"train.lst": "a.jpg 0\nd.jpg 1", "val.lst": "b.jpg 0", "test.lst": "c.jpg 3"},
    "beside trainval": {"splits/val.csv": "b", "splits/test.csv": "c", "splits/trainval.txt": "a"},
    "JSON lists": {"val.json": ["b.jpg"], "test.json": ["c.jpg"]},
    "JSON by split": {"splits.json": {"train": ["a", "d"], "dev": ["b"], "test": ["c"]}},
    "JSON by image": {"split.json": {"a": "train", "b": "val", "c": "test", "d": "train"}},
    "a table": {
        "splits.csv": "Our splits\nimage,set\na.jpg,train\nb.jpg,val\nc.jpg,test\nd.jpg,train"
    },
    "lists in folders": {"val/ids.txt": "b", "test/ids.txt": "c"},
    "a table for each split": {
        "train.csv": table("a.jpg", "d.jpg"),
        "val.csv": table("b.jpg"),
        "test.csv": table("c.jpg"),
    },
    "where the files lie": dict.fromkeys(in_folders("img/train", "img/valid", "img/test"), ""),
    "written paths": {"captions.csv": table(*in_folders("train", "val", "test"))},
    "longer folder names": {"captions.csv": table(*in_folders("x_train17", "x_dev17", "x_test17"))},
    "below a shared folder": {
        "captions.csv": table(*in_folders("/dev/Train/x", "/dev/Val/y", "/dev/Test/train"))
    },
    "no training folder": {"captions.csv": table(*in_folders("photos", "val", "test_images"))},
    "a column of another name": {
        "captions.csv": table(
            "a.jpg,train", "b.jpg,val", "c.jpg,test", "d.jpg,train", header="image,part,caption"
        )
    },
}


@pytest.mark.parametrize("way", WAYS)
def test_a_way_of_stating_splits(write, way):
    assert splits(load(write({"captions.csv": TABLE} | WAYS[way]))) == STATED


@pytest.mark.parametrize("way", sorted(WAYS.keys() - {"a plain list and another"}))
def test_literal_draws_the_splits_of_older_runs_and_says_so(write, read, way):
    dataset = load(write({"captions.csv": TABLE} | WAYS[way]), literal=True)
    assert splits(dataset) == splits(read(TABLE, "elsewhere/plain.csv")) != STATED
    assert any("--no-literal" in problem for problem in dataset.problems)


@pytest.mark.parametrize(
    ("files", "case"),
    [
        ({"test.txt": "x.jpg"}, "test.txt"),
        ({"latest.txt": "c.jpg"}, "latest.txt"),
        ({"train_sample.txt": "a.jpg"}, "train_sample.txt"),
        (dict.fromkeys(in_folders("train", "eval", "eval"), ""), "train"),
        ({"holdout.txt": "c.jpg"}, "holdout.txt"),
        (
            {
                "captions.csv": table(
                    "a.jpg,train", "b.jpg,test", "c.jpg,x", "d.jpg,x", header="image,part,caption"
                )
            },
            "'part'",
        ),
        ({"trainval.txt": "a.jpg"}, "trainval.txt"),
        ({"test_ids.npy": "\0"}, "test_ids.npy"),
        ({"splits.json": {"fold": 1}}, "splits.json"),
        ({"results_test.json": [{"image_id": "c.jpg", "caption": "a cat"}]}, "results_test.json"),
        ({"captions.csv": table(*in_folders("bus", "train", "test_tubes"))}, "test_tubes, train"),
        (
            {
                "captions.csv": table(
                    "a.jpg,0", "b.jpg,1", "c.jpg,0", "d.jpg,1", header="image,fold,caption"
                )
            },
            "'fold'",
        ),
    ],
)
def test_what_looks_like_a_split_and_cannot_be_used_is_named(write, read, files, case):
    dataset = load(write({"captions.csv": TABLE} | files))
    [problem] = dataset.problems
    assert problem.endswith(case)
    assert splits(dataset) == splits(read(TABLE, "elsewhere/plain.csv"))


def test_a_list_that_cannot_be_used_is_named_beside_others(write):
    [problem] = load(write({"captions.csv": TABLE, "val.txt": "b", "test.pkl": ""})).problems
    assert problem.endswith("test.pkl")


def test_splits_in_file_names_are_pointed_out(read):
    [problem] = read(table("train_1.jpg", "test_1.jpg", "train_2.jpg")).problems
    assert "names look like splits" in problem


def test_one_splits_file_is_told_of_the_others(write):
    folder = write({"train.csv": TABLE, "test.csv": table("x.jpg")})
    [problem] = load(folder / "train.csv").problems
    assert "give their folder with --data" in problem
    assert "seems to be a test split" in "".join(load(folder / "test.csv").problems)
    source = DataSource(folder / "test.csv")
    assert load_dataset(source, need_images=False, need_splits=False).problems == ()


def test_a_training_file_may_draw_on_the_folders_of_other_splits(read):
    text = table(*in_folders("train2014", "val2014", "val2014"))
    assert splits(read(text, "karpathy_train.csv")) == splits(read(TABLE, "elsewhere/plain.csv"))


def test_lists_in_the_images_folder_count(write):
    folder = write({"text/german.csv": TABLE, "photos/val.txt": "b", "photos/test.txt": "c"})
    assert splits(load(folder / "text/german.csv", images=folder / "photos")) == STATED


def test_a_list_may_hold_cocos_numbers(write):
    names = [f"COCO_x2014_{number:012}.jpg" for number in (7, 8, 9)]
    dataset = load(write({"captions.csv": table(*names), "val.txt": "8", "test_ids.json": [9]}))
    assert splits(dataset) == [[name] for name in names]


def test_an_image_that_is_in_two_of_the_other_lists_is_an_error(write):
    with pytest.raises(InputError, match=r"two splits.*a\.jpg"):
        load(write({"captions.csv": TABLE, "mytrain.txt": "a\nb", "mytest.txt": "a"}))


@pytest.mark.parametrize("tables", ["{}.csv", "labels/{}/captions.csv", "{}/captions.csv"])
@pytest.mark.parametrize("images", ["{}/1.jpg", "{}/images/1.jpg", "images/{}/1.jpg"])
def test_each_splits_folder_has_its_own_image_of_one_name(write, tables, images):
    files = {}
    for split in SPLITS:
        files |= {
            tables.format(split): f"image,caption\n1.jpg,{split}",
            images.format(split): split,
        }
    examples = load_dataset(DataSource(write(files))).examples
    assert [(each.split, *each.captions, each.path.read_text()) for each in examples] == [
        (split,) * 3 for split in sorted(SPLITS)
    ]


def test_another_splits_image_never_stands_in_for_a_missing_one(write):
    files = {f"{split}/captions.csv": table("1.jpg") for split in ["train", "val"]}
    with pytest.raises(InputError, match=r"images are missing.*val/1\.jpg"):
        load_dataset(DataSource(write(files | {"train/images/1.jpg": ""})))


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": table("a.jpg"), "val.csv": table("b.jpg"), "test.csv": "image\nc.jpg"},
        {"c.json": {"train": {"a.jpg": "A"}, "val": {"b.jpg": "B"}, "test": ["c.jpg"]}},
        {
            "c.json": [
                {"image": "c.jpg", "split": "test"},
                {"image": "a.jpg", "split": "train", "text": "A"},
                {"image": "b.jpg", "split": "val", "text": "B"},
            ]
        },
    ],
)
def test_a_split_without_captions_is_left_out_with_a_warning(write, files):
    dataset = load(write(files))
    assert splits(dataset) == [["a.jpg"], ["b.jpg"], []]
    [problem] = dataset.problems
    assert problem.endswith(("test.csv", "'test'", "c.jpg"))
