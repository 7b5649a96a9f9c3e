"""Folders as they were downloaded. Loading opens no image, so any text stands in for one."""

import pytest

from data_tools.datasets import SPLITS, DataSource, load_dataset
from data_tools.errors import InputError

TOKENS = "".join(f"{name}.jpg#0\tA fox\n" for name in "abcd")
FLICKR8K = {
    "Flickr8k_text/Flickr8k.token.txt": TOKENS,
    "Flickr8k_text/Flickr8k.lemma.token.txt": TOKENS.replace("fox", "lemma"),
    "Flickr8k_text/Flickr_8k.trainImages.txt": "a.jpg\n",
    "Flickr8k_text/Flickr_8k.devImages.txt": "b.jpg\r\n",
    "Flickr8k_text/Flickr_8k.testImages.txt": "c.jpg",
    "Flickr8k_text/readme.txt": "Please cite us.",
    "__MACOSX/Flickr8k_text/Flickr8k.token.txt": "\0",
    **{f"Flicker8k_Dataset/{name}.jpg": name for name in "abcd"},
}


def coco(**ids):
    return {
        "images": [{"id": id, "file_name": f"{name}.jpg"} for name, id in ids.items()],
        "annotations": [{"image_id": id, "caption": "A fox"} for id in ids.values()],
    }


def karpathy(folder, **splits):
    return {
        "images": [
            {"filepath": folder, "filename": f"{name}.jpg", "split": split, "sentences": ["Fox"]}
            for name, split in splits.items()
        ]
    }


COCO_2014 = {
    "annotations/captions_train2014.json": coco(a=1),
    "annotations/captions_val2014.json": coco(b=2, c=3),
    "annotations/instances_val2014.json": "not read",
    "train2014/a.jpg": "a",
    "val2014/b.jpg": "b",
    "val2014/c.jpg": "c",
}


def without(files, name):
    return {path: content for path, content in files.items() if not path.endswith(name)}


def splits(dataset):
    return [[example.name for example in dataset.split(split)] for split in SPLITS]


def test_flickr8k_leaves_out_images_in_no_split(write):
    folder = write(FLICKR8K)
    dataset = load_dataset(DataSource(folder))
    assert splits(dataset) == [["a.jpg"], ["b.jpg"], ["c.jpg"]]
    assert dataset.examples[0].captions == ("A fox",)
    assert dataset.examples[0].path == folder / "Flicker8k_Dataset/a.jpg"
    assert dataset.problems == (f"{folder}: images in no split are left out: d.jpg",)


def test_the_real_flickr8k(shared):
    dataset = load_dataset(DataSource(shared / "data/flickr8k"))
    assert [len(names) for names in splits(dataset)] == [6000, 1000, 1000]
    assert {len(example.captions) for example in dataset.examples} == {5}
    [problem] = dataset.problems
    assert problem.endswith("and 87 more")


@pytest.mark.parametrize("name", ["b.jpg", "c.jpg"])
def test_a_missing_val_or_test_image_is_an_error_unless_no_image_is_needed(write, name):
    source = DataSource(write(without(FLICKR8K, name)))
    with pytest.raises(InputError, match=f"val or test images are missing.*{name}"):
        load_dataset(source)
    assert splits(load_dataset(source, need_images=False)) == [["a.jpg"], ["b.jpg"], ["c.jpg"]]


def test_an_image_in_two_splits_is_an_error(write):
    folder = write(FLICKR8K | {"Flickr8k_text/Flickr_8k.testImages.txt": "a.jpg\nc.jpg\n"})
    with pytest.raises(InputError, match=r"two splits.*a\.jpg \(train and test\)"):
        load_dataset(DataSource(folder))


def test_kaggles_flickr30k_holds_a_copy_of_itself(write):
    table = "image_name| comment_number| comment\na.jpg| 0| A fox\n"
    folder = write(
        {
            "flickr30k_images/results.csv": table,
            "flickr30k_images/flickr30k_images/a.jpg": "a",
            "flickr30k_images/flickr30k_images/results.csv": table,
            "flickr30k_images/flickr30k_images/flickr30k_images/a.jpg": "a",
        }
    )
    [example] = load_dataset(DataSource(folder)).examples
    assert example.captions == ("A fox",)
    assert example.path == folder / "flickr30k_images/flickr30k_images/a.jpg"


def test_lists_without_suffixes_and_without_a_training_list(write):
    folder = write({"results_20130124.token": TOKENS, "val.txt": "b\n", "test.txt": "a\n"})
    dataset = load_dataset(DataSource(folder), need_images=False)
    assert splits(dataset) == [["c.jpg", "d.jpg"], ["b.jpg"], ["a.jpg"]]


@pytest.mark.parametrize(
    "lists",
    [
        {"VAL.TXT": "b.jpg", "TEST.TXT": "a.jpg"},
        {"splits/val.txt": "b.jpg", "splits/test.txt": "a.jpg"},
        {"val.txt": "b.jpg", "test.txt": "a.jpg", "old/test.txt": "c.jpg"},
    ],
)
def test_lists_are_found_in_the_folder_and_those_beside_the_captions_come_first(write, lists):
    dataset = load_dataset(DataSource(write({"c.token": TOKENS} | lists)), need_images=False)
    assert splits(dataset) == [["c.jpg", "d.jpg"], ["b.jpg"], ["a.jpg"]]


def test_coco_keeps_its_own_train_and_val(write):
    dataset = load_dataset(DataSource(write(COCO_2014)))
    assert splits(dataset) == [["a.jpg"], ["b.jpg", "c.jpg"], []]
    assert [example.id for example in dataset.examples] == [1, 2, 3]


def test_of_two_years_of_coco_the_newer_is_read(write):
    newer = {"captions_train2017.json": coco(b=2, c=3), "captions_val2017.json": coco(a=1)}
    dataset = load_dataset(DataSource(write(COCO_2014 | newer)))
    assert splits(dataset) == [["b.jpg", "c.jpg"], ["a.jpg"], []]
    assert "COCO 2017 is read" in dataset.problems[0]


def test_karpathys_file_for_the_data_set_at_hand_is_preferred(write):
    archive = {
        "dataset_coco.json": karpathy("val2014", b="restval", c="val"),
        "dataset_flickr8k.json": karpathy("", x="train"),
        "dataset_flickr30k.json": karpathy("", y="train"),
    }
    dataset = load_dataset(DataSource(write(COCO_2014 | archive)))
    assert splits(dataset) == [["b.jpg"], ["c.jpg"], []]


def test_a_folder_for_each_split_may_reuse_file_names(write):
    files = {}
    for split in ["train", "validation"]:
        files[f"{split}/metadata.jsonl"] = {"file_name": "1.jpg", "text": split}
        files[f"{split}/1.jpg"] = split
    dataset = load_dataset(DataSource(write(files)))
    assert splits(dataset) == [["train/1.jpg"], ["validation/1.jpg"], []]
    assert all(each.captions == (each.path.read_text(),) for each in dataset.examples)


@pytest.mark.parametrize("written", ["A.JPG", "a", "D:\\old\\photos\\a.jpg", "photos/a.jpg"])
def test_an_image_is_found_however_its_path_was_written(write, written):
    folder = write({"c.csv": f"image,caption\n{written},A fox\n", "photos/a.jpg": "a"})
    assert load_dataset(DataSource(folder)).examples[0].path == folder / "photos/a.jpg"


@pytest.mark.parametrize("file", ["val2014/COCO_val2014_000000000009.jpg", "000000000009.jpg"])
def test_a_coco_number_finds_its_file(write, file):
    folder = write({"c.json": [{"image_id": 9, "caption": "A fox"}], file: "a"})
    assert load_dataset(DataSource(folder)).examples[0].path == folder / file


def test_files_without_captions_are_passed_over(write):
    files = {
        "ours.json": {"a.jpg": "A fox"},
        "b.json": {"seed": 1},
        "c.csv": "x,y\n1,2",
        "a.jpg": "",
    }
    dataset = load_dataset(DataSource(write(files)))
    assert (dataset.examples[0].captions, dataset.problems) == (("A fox",), ())


def test_a_file_may_have_a_number_sign_in_its_name(write):
    folder = write(
        {"c.csv": "image,caption\nfox#1,A fox\ndog#1,A dog", "fox#1.jpg": "", "dog.jpg": ""}
    )
    assert [each.name for each in load_dataset(DataSource(folder)).examples] == ["dog", "fox#1"]


def test_a_namesake_never_stands_in_for_a_missing_image(write):
    table = "image,caption\ncats/1.jpg,A cat\ncats/2.jpg,A cat\n"
    dataset = load_dataset(DataSource(write({"c.csv": table, "cats/2.jpg": "", "dogs/1.jpg": ""})))
    assert [example.name for example in dataset.examples] == ["2.jpg"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": "a"}, "no annotation file"),
        ({"one.csv": "", "two.csv": ""}, "several files.*one.csv, two.csv.*--data"),
        ({"c.csv": "image,caption\na.jpg,A fox"}, "none of the images.*--images.*a.jpg"),
        (
            {"c.csv": "image,caption\na.jpg,A fox", "cats/a.jpg": "cat", "dogs/a.jpg": "dog"},
            "different files fit one name.*cats.a.jpg or dogs.a.jpg",
        ),
        (
            {"c.csv": "image,caption\na.jpg,A fox\nphotos/a.jpg,Red", "photos/a.jpg": "a"},
            "named in two ways",
        ),
    ],
)
def test_a_folder_that_leaves_doubt_is_refused(write, files, message):
    with pytest.raises(InputError, match=message):
        load_dataset(DataSource(write(files)))


def test_linked_folders_are_followed_but_not_in_circles(write):
    folder = write({"data/c.csv": "image,caption\na.jpg,A fox", "elsewhere/a.jpg": "a"})
    (folder / "data/images").symlink_to(folder / "elsewhere")
    (folder / "data/again").symlink_to(folder / "data")
    [example] = load_dataset(DataSource(folder / "data")).examples
    assert example.path == folder / "data/images/a.jpg"
