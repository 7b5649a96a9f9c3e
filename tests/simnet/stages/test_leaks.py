"""Scores on training images never pass for scores on new ones."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from data_tools.datasets import DataSource, Example, load_dataset
from data_tools.datasets.identity import TrainingKeys, caption_keys, image_keys, keys_to_record
from data_tools.features.files import FeatureFile, Features, write_features
from simnet import api
from simnet.config.commands import FinetuneConfig, PretrainConfig
from simnet.saved.recorded import configure
from simnet.stages.training_data import load_training_data
from simnet.stages.unpaired import read_unpaired
from tests.toy import write_toy

SAMPLES = Path(__file__).parents[2] / "formats"


@pytest.fixture(scope="module")
def unsplit(finetuned, tmp_path_factory):
    """A model that was trained with --split-seed 1, on data that names no splits."""
    folder = tmp_path_factory.mktemp("unsplit")
    _, table, _, features = write_toy(folder / "data")
    rows = [line.split(",") for line in table.read_text().splitlines()]
    table.write_text("".join(f"{name},{caption}\n" for name, _, caption in rows))
    recipe = {"config": finetuned / "config.toml", "from_scratch": True, "epochs": 1}
    api.finetune(**recipe, data=table, features=features, split_seed=1, out=folder / "model")
    return folder


@pytest.fixture
def copy(unsplit, tmp_path):
    folder = shutil.copytree(unsplit / "data", tmp_path / "copy")
    return "--data", folder / "captions.csv", "--features", folder / "features.npz"


def trained_on(unsplit, split):
    """How many images of a split under seed 0 are training images under seed 1."""
    table = unsplit / "data/captions.csv"
    first, second = (
        load_dataset(DataSource(table, split_seed=s), need_images=False) for s in (0, 1)
    )
    count = len({e.name for e in first.split(split)} & {e.name for e in second.split("train")})
    assert count
    return count


def test_a_copy_of_the_data_keeps_the_models_split(unsplit, copy, simnet_json):
    own, copied = (
        simnet_json("evaluate", "--model", unsplit / "model", "--per-image", *data)
        for data in ((), copy)
    )
    assert own == copied
    assert own["seen_in_training"] == 0
    started = configure(FinetuneConfig, {"init": unsplit / "model", "data": copy[1]})
    assert started.source.split_seed == 1


def test_training_images_are_left_out_of_a_score_and_counted(unsplit, simnet_json):
    model, table = unsplit / "model", unsplit / "data/captions.csv"
    found = simnet_json("evaluate", "--model", model, "--split-seed", 0, "--per-image")
    first, second = (
        load_dataset(DataSource(table, split_seed=s), need_images=False) for s in (0, 1)
    )
    unseen = {e.name for e in first.split("test")} - {e.name for e in second.split("train")}
    assert {row["image_id"] for row in found["per_image"]} == unseen
    assert found["seen_in_training"] == trained_on(unsplit, "test")


def test_only_split_train_scores_nothing_but_training_images(finetuned, toy, refusal, tmp_path):
    found = api.evaluate(model=finetuned, split="train")
    assert found["images"] == found["seen_in_training"] == 48
    swapped = toy[1].read_text().replace(",train,", ",x,").replace(",test,", ",train,")
    (tmp_path / "all.csv").write_text(swapped.replace(",x,", ",test,"))
    flags = "--model", finetuned, "--data", tmp_path / "all.csv", *toy[2:]
    assert "trained on all 48 of these test images" in refusal("evaluate", *flags)


def test_init_validates_on_unseen_images_and_passes_its_own_on(unsplit, capsys, tmp_path):
    recipe = {"config": unsplit / "model/config.toml", "init": unsplit / "model"}
    api.finetune(**recipe, split_seed=0, selection_metric="val_loss", out=tmp_path)
    assert f"was trained on {trained_on(unsplit, 'val')} of the" in capsys.readouterr().err
    assert api.evaluate(model=tmp_path)["seen_in_training"] == trained_on(unsplit, "test")


@pytest.mark.parametrize("held_out", ["val", "test"])
@pytest.mark.parametrize("by", ["features", "bytes"])
def test_a_training_copy_of_a_held_out_image_is_left_out(held_out, by, tmp_path):
    splits = ["train"] * 6 + ["val", "val", "test", "test"]
    pictures = np.random.default_rng(0).integers(0, 255, (10, 8, 8, 3), np.uint8)
    pictures[2] = pictures[splits.index(held_out)]
    names = tuple(f"{number}.png" for number in range(10))
    rows = (
        f"{name},{split},a picture {name[0]}" for name, split in zip(names, splits, strict=True)
    )
    (tmp_path / "all.csv").write_text("\n".join(["image,split,caption", *rows]))
    flags = {"data": tmp_path / "all.csv", "out": tmp_path / "out"}
    if by == "features":
        write_features(tmp_path / "f.npz", Features(names, pictures.reshape(10, -1).astype("f4")))
        flags["features"] = tmp_path / "f.npz"
    else:
        for name, pixels in zip(names, pictures, strict=True):
            Image.fromarray(pixels).save(tmp_path / name)
        flags |= {
            "plugin": SAMPLES.parents[1] / "docs/examples/colour_histogram.py",
            "encoder": "histogram",
        }
    data = load_training_data(configure(PretrainConfig, flags), "float32")
    assert [int(example.name[0]) for example in data.examples] == [0, 1, 3, 4, 5, 6, 7]
    assert (data.training, len(data.features)) == (5, 7)


def test_lines_of_text_that_repeat_held_out_captions_are_left_out_in_any_order(toy, tmp_path):
    others = [f"sentence number {number}" for number in range(30)]
    lines = [*others[:9], "A RED dog!", *others[9:], "the blue fox runs on the grass."]
    (tmp_path / "text.txt").write_text("\n".join(lines))
    flags = {"data": toy[1], "features": toy[3], "encoder": "siglip", "text": tmp_path / "text.txt"}
    config = configure(PretrainConfig, flags | {"out": tmp_path})
    examples = load_dataset(config.source, need_images=False).examples
    assert [line.captions[0] for line in read_unpaired(config, examples, None)] == others


def test_an_image_whose_captions_were_learned_as_text_counts_as_seen():
    text = [Example(c, c, None, "train", (c,)) for c in ("A dog runs.", "a wet pet", "a cat")]
    keys = TrainingKeys(np.empty(0, np.uint64), caption_keys(text))
    images = [
        Example(f"{n}.jpg", n, None, "test", captions)
        for n, captions in enumerate([("a dog runs", "A wet pet", "fur"), ("a cat", "one", "two")])
    ]
    assert keys.knows(images, None).tolist() == [True, False]


def test_renamed_images_with_a_new_split_column_are_recognised(finetuned, toy, tmp_path):
    for file in finetuned.glob("model.*"):
        shutil.copy(file, tmp_path)
    features = FeatureFile(toy[3]).read()
    names = tuple(f"new-{number}.png" for number in range(96))
    write_features(tmp_path / "new.npz", Features(names, features.values.astype(np.float16)))
    rows = (
        f"{name},{'test' if 41 <= n < 65 else 'train'},a red dog" for n, name in enumerate(names)
    )
    (tmp_path / "new.csv").write_text("\n".join(["image,split,caption", *rows]))
    found = api.evaluate(model=tmp_path, data=tmp_path / "new.csv", features=tmp_path / "new.npz")
    assert found["seen_in_training"] == 7  # the first 48 were for training


def test_each_sign_alone_is_enough_and_a_shared_name_is_not():
    words = "has a caption that is long enough to belong to one image and to no other"
    examples = [Example(f"{n}.jpg", n, None, "train", (f"Image {n} {words}",)) for n in range(60)]
    rows = np.random.default_rng(0).random((61, 5))
    known = keys_to_record(examples, Features((), rows, digests=[f"d{n}" for n in range(60)]))
    new = Example("new.jpg", 0, None, "test", ("Something else",))

    def is_seen(example, row=60, digest="new"):
        return np.isin(
            image_keys([example], Features((), rows[[row]], digests=[digest])), known
        ).any()

    assert not is_seen(new)
    assert not is_seen(replace(new, name="7.jpg"))
    assert is_seen(new, row=7)
    assert is_seen(new, digest="d7")
    assert is_seen(replace(new, captions=(examples[7].captions[0].upper() + ".",)))
    repeated = [replace(each, captions=examples[0].captions) for each in examples]
    assert np.isin(
        image_keys([repeated[7], replace(repeated[7], name="x")]), keys_to_record(repeated)
    ).any(axis=1).tolist() == [True, False]


def test_a_model_of_version_1_is_checked_against_its_recorded_data(simnet, tmp_path):
    model = shutil.copytree(SAMPLES / "captioner-1", tmp_path / "model")
    data = shutil.copytree(SAMPLES / "toy", tmp_path / "toy")
    record = json.loads((model / "run.json").read_text())
    record["settings"] |= {
        "data": str(data / "captions.csv"),
        "features": str(data / "features.npz"),
    }
    (model / "run.json").write_text(json.dumps(record))
    found = [api.evaluate(model=model, split=split) for split in ("train", "test")]
    assert [each["seen_in_training"] for each in found] == [found[0]["images"], 0]

    text = (data / "captions.csv").read_text()
    (data / "captions.csv").write_text(text.replace("000.jpg,train", "000.jpg,test"))
    assert "doesn't record its training images" in simnet("evaluate", "--model", model)[2]
