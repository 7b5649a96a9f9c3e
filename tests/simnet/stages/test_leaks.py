"""Scores on training images never pass for scores on new ones."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from data_tools.datasets import DataSource, Example, load_dataset
from data_tools.datasets.identity import image_keys, keys_to_record
from data_tools.features.files import FeatureFile, Features, write_features
from simnet import api
from simnet.config.commands import FinetuneConfig
from simnet.saved.recorded import configure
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


def test_a_typed_seed_is_obeyed_and_its_leak_counted(unsplit, simnet, tmp_path):
    model, count = unsplit / "model", trained_on(unsplit, "test")
    _, output, messages = simnet("evaluate", "--model", model, "--split-seed", 0, "--json")
    assert json.loads(output)["seen_in_training"] == count
    assert f"LEAK: {model} was trained on {count} of" in messages

    page = tmp_path / "report.html"
    assert simnet("report", model, "--split-seed", 0, "--split", "test", "--out", page)[0] == 0
    assert f"was trained on {count} of these images" in page.read_text()


def test_init_warns_and_passes_its_training_images_on(unsplit, finetuned, capsys, tmp_path):
    recipe = {"config": unsplit / "model/config.toml", "init": unsplit / "model"}
    api.finetune(**recipe, split_seed=0, out=tmp_path)
    assert f"was trained on {trained_on(unsplit, 'val')} of these" in capsys.readouterr().err
    assert api.evaluate(model=tmp_path)["seen_in_training"] == trained_on(unsplit, "test")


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
    rows = np.random.default_rng(0).random((61, 3))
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
