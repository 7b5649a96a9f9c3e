"""Models that decode with an index of their training images."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from data_tools.features.files import FeatureFile
from simnet import Captioner, Decoding
from simnet.__main__ import dispatch
from simnet.saved.model_files import read_weights
from simnet.saved.models import read_model
from tests.toy import ANIMALS, COLOURS, TINY

# The tower learns nothing, so whatever a caption gets right comes from the index.
UNTRAINED = (
    *TINY,
    "--epochs",
    1,
    "--learning-rate",
    0,
    *("--from-scratch", "--index", "learned", "--beam-size", 20),
    *("--length-penalty", 0, "--word-bonus", 0.4, "--guidance", 15, "--consensus", 80),
    "--neighbours",
    8,
)


@pytest.fixture(scope="module")
def guided(toy, tmp_path_factory):
    out = tmp_path_factory.mktemp("guided")
    dispatch([str(word) for word in ("finetune", *toy, *UNTRAINED, "--out", out)])
    return out


def share_right(model, toy, **decoding):
    features = FeatureFile(toy[3]).read().values[72:]
    written = Captioner.load(model).caption_features(features, Decoding(**decoding))
    wanted = (f"{COLOURS[n % 3]} {ANIMALS[n % 4]}" for n in range(72, 96))
    return np.mean([words in best.text for words, (best,) in zip(wanted, written, strict=True)])


@pytest.mark.slow
def test_the_models_two_files_caption_new_images_as_it_was_tuned(guided, toy, tmp_path):
    for file in guided.glob("model.*"):
        shutil.copy(file, tmp_path)
    assert share_right(tmp_path, toy) == 1
    assert share_right(tmp_path, toy, guidance=0, consensus=0) < 0.2


@pytest.mark.slow
def test_held_out_captions_change_no_prediction(guided, toy, simnet_json, tmp_path):
    header, *rows = toy[1].read_text().splitlines()
    changed = [row if ",train," in row else row.rpartition(",")[0] + ",the fox fox" for row in rows]
    (tmp_path / "captions.csv").write_text("\n".join([header, *changed]))
    simnet_json(
        "finetune",
        "--data",
        tmp_path / "captions.csv",
        *toy[2:],
        *UNTRAINED,
        "--out",
        tmp_path / "out",
    )
    calibration = {"confidence.weights": 0}  # it alone learns from validation captions
    np.testing.assert_equal(*(read_weights(f) | calibration for f in (tmp_path / "out", guided)))
    for split in ("val", "test"):
        flags = "--split", split, "--per-image"
        both = (
            simnet_json("evaluate", "--model", each, *flags) for each in (guided, tmp_path / "out")
        )
        before, after = ([row["caption"] for row in each["per_image"]] for each in both)
        assert before == after


@pytest.mark.slow
def test_a_distilled_index_holds_no_image_and_no_caption(toy, simnet_json, tmp_path):
    result = simnet_json(
        "finetune", *toy, *UNTRAINED[:-2], "--index", "distilled", "--out", tmp_path
    )
    assert not any(
        name.startswith(("index.keys", "index.captions")) for name in read_weights(tmp_path)
    )
    assert share_right(tmp_path, toy) == 1
    assert (
        result["CIDEr"] == simnet_json("evaluate", "--model", tmp_path, "--split", "val")["CIDEr"]
    )


@pytest.mark.slow
def test_an_index_that_misleads_is_turned_off_unless_it_was_asked_for(
    finetuned, simnet_json, tmp_path
):
    command = "finetune", "--init", finetuned, "--no-adapt", "--epochs", 1, "--learning-rate", 0
    command += "--index", "cos", "--neighbours", 72, "--repetition-penalty", 1000
    chosen = simnet_json(*command, "--out", tmp_path / "a")
    forced = simnet_json(*command, "--guidance", 15, "--out", tmp_path / "b")
    assert chosen["CIDEr"] > forced["CIDEr"]
    assert [read_model(tmp_path / run).search.guidance for run in "ab"] == [0, 15]


def test_a_model_without_an_index_says_so(toy, refusal):
    model = Path(__file__).parents[2] / "formats/captioner-1"
    assert "no part that uses --neighbours" in refusal(
        "evaluate", "--model", model, *toy, "--neighbours", 5
    )
