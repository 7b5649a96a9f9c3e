"""finetune --init with a finished captioner."""

import numpy as np
import pytest

from simnet.saved.model_files import read_weights
from simnet.saved.runs import recorded_settings
from tests.toy import TINY, write_toy


def test_a_run_that_beats_nothing_leaves_the_starting_model(
    finetuned, simnet, simnet_json, tmp_path
):
    command = (
        "finetune",
        "--init",
        finetuned,
        "--epochs",
        1,
        "--learning-rate",
        5,
        "--out",
        tmp_path,
    )
    result, start = (
        simnet_json(*command),
        simnet_json("evaluate", "--model", finetuned, "--split", "val"),
    )
    assert (result["adapted"], result["best_epoch"]) == (False, 0)
    assert result["CIDEr"] == result["before"]["CIDEr"] == start["CIDEr"] > result["after"]["CIDEr"]
    assert result["difference"]["interval"][1] < 0
    np.testing.assert_equal(read_weights(tmp_path), read_weights(finetuned))
    assert (
        simnet_json(
            "evaluate", "--model", tmp_path / "adapted", *recorded_data(tmp_path), "--split", "val"
        )["CIDEr"]
        == result["after"]["CIDEr"]
    )
    output = simnet(*command)[1]
    assert all(words in output for words in ("Before", "After", "95% interval", "starting model"))


def recorded_data(folder):
    settings = recorded_settings(folder)
    return "--data", settings["data"], "--features", settings["features"]


def test_new_words_and_a_small_data_set_need_no_flags(finetuned, simnet_json, tmp_path):
    data = write_toy(tmp_path / "data", animals=("wolf", "cat", "owl", "fox"))
    out, no_dropout = tmp_path / "out", TINY[6:]
    result = simnet_json(
        "finetune", "--init", finetuned, *data, *no_dropout, "--epochs", 60, "--out", out
    )
    assert result["adapted"]
    assert result["CIDEr"] == result["after"]["CIDEr"] > result["before"]["CIDEr"]
    assert result["difference"]["value"] == pytest.approx(
        result["CIDEr"] - result["before"]["CIDEr"]
    )
    settings = recorded_settings(out)
    assert (settings["batch_size"], settings["learning_rate"]) == (16, 0.001)
    assert not (out / "adapted").exists()
    rows = simnet_json("evaluate", "--model", out, "--per-image")["per_image"]
    assert any("wolf" in row["caption"] for row in rows)


def test_adapting_needs_a_finished_captioner(pretrained, refusal, tmp_path):
    assert "finished captioner" in refusal(
        "finetune", "--init", pretrained, "--adapt", "--out", tmp_path
    )
