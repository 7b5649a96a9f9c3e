import random
from collections import Counter

import pytest

from data_tools.datasets.splits import seeded_splits


def names(count):
    return [f"{number}.jpg" for number in range(count)]


@pytest.mark.parametrize("count", [2, 3, 4, 10, 80])
def test_a_small_set_has_training_and_validation_images_under_any_seed(count):
    for seed in range(100):
        sizes = Counter(seeded_splits(names(count), seed).values())
        assert sizes["train"] >= max(1, count // 2)
        assert sizes["val"] >= max(1, count // 20)
        assert sizes["test"] >= (count >= 3)


@pytest.mark.parametrize(("count", "held_out"), [(10_000, 1_000), (100_000, 5_000)])
def test_a_tenth_is_held_out_up_to_a_cap(count, held_out):
    sizes = Counter(seeded_splits(names(count), 0).values())
    assert [sizes["val"], sizes["test"]] == pytest.approx([held_out] * 2, rel=0.1)


def test_more_images_move_none_to_another_split():
    assert seeded_splits(names(500), 0).items() <= seeded_splits(names(900), 0).items()


def test_the_splits_stay_the_same_from_release_to_release():
    splits = seeded_splits(names(20), 0)
    assert {name: split for name, split in splits.items() if split != "train"} == {
        "2.jpg": "val",
        "6.jpg": "val",
        "16.jpg": "val",
        "5.jpg": "test",
        "8.jpg": "test",
        "4.jpg": "test",
    }


def test_the_seed_matters_and_the_order_of_rows_does_not(read):
    rows = [f"{name},{caption}" for name in names(50) for caption in ["A fox", "Red"]]
    shuffled = random.Random(0).sample(rows, len(rows))
    dataset = read("\n".join(["image,caption", *rows]))
    assert read("\n".join(["image,caption", *shuffled])) == dataset
    assert read("\n".join(["image,caption", *rows]), split_seed=1) != dataset


def test_validation_images_come_from_training_and_never_from_test(read):
    rows = [f"{name},A fox,{'test' if len(name) == 5 else 'train'}" for name in names(60)]
    dataset = read("\n".join(["image,caption,split", *rows]))
    assert [example.name for example in dataset.split("test")] == names(10)
    assert 2 <= len(dataset.split("val")) <= 10
    assert "train" in dataset.stated_splits
    assert not read("a.jpg,A fox").stated_splits
    assert "no val split" in dataset.problems[0]
