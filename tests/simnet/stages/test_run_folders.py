"""A run replaces and deletes only its own files, and a stopped one needs only its own folder."""

import json
import shutil
from pathlib import Path

import pytest

from simnet import api
from simnet.config import files
from simnet.config.commands import FinetuneConfig
from simnet.saved.recorded import configure, starting_model
from tests.toy import TINY, write_toy

SAMPLES = Path(__file__).parents[2] / "formats"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", [("pretrain",), ("finetune", "--from-scratch")])
@pytest.mark.parametrize(
    "name",
    [
        *("config.toml", "run.json", "model.json", "model.safetensors", "metrics.jsonl"),
        *("steps.jsonl", "quadruples.npz", ".lock"),
    ],
)
def test_a_users_file_in_out_is_never_replaced(command, name, toy, refusal, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    before = contents(tmp_path)
    assert name in refusal(*command, *toy, "--out", tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["adapted/model.json", "start/model.safetensors"])
def test_a_users_model_in_a_subfolder_is_never_replaced(name, finetuned, refusal, tmp_path):
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_text("mine")
    assert name in refusal("finetune", "--init", finetuned, "--out", tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_adapting_spares_the_users_files_and_folders(finetuned, simnet_json, tmp_path):
    data, out = write_toy(tmp_path / "data", animals=("yak", "elk", "owl", "ant")), tmp_path / "out"
    for name in ("adapted/notes.txt", "start/notes.txt", ".thesis.partial", "other.safetensors"):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("mine")
    mine = contents(out)
    command = "finetune", "--init", finetuned, *data, *TINY, "--epochs", 8, "--out", out
    assert simnet_json(*command)["adapted"]
    assert mine.items() <= contents(out).items()
    assert not [*out.glob("*/model.*")]

    (out / "adapted/model.json").write_text("mine too")
    before = contents(out)
    simnet_json(*command)
    assert contents(out) == before


def test_a_stopped_run_needs_neither_its_start_nor_its_preset_nor_its_flags(
    pretrained, finetuned, simnet_json, monkeypatch, tmp_path
):
    init, out = shutil.copytree(pretrained, tmp_path / "init"), tmp_path / "run"
    flags = {"config": finetuned / "config.toml", "init": init, "out": out}
    with pytest.raises(ZeroDivisionError):
        api.finetune(**flags, on_epoch=lambda row: 1 / (row["epoch"] - 10))
    shutil.rmtree(init)
    monkeypatch.setattr(files, "PRESET_NAMES", ())
    simnet_json("finetune", "--out", out)
    for name in ("model.safetensors", "model.json", "metrics.jsonl"):
        assert (out / name).read_bytes() == (finetuned / name).read_bytes()
    assert not (out / "start").exists()


def test_a_flag_that_is_dropped_makes_another_run(pretrained, finetuned, refusal):
    message = refusal("finetune", "--init", pretrained, *TINY, "--out", finetuned)
    assert "--epochs: 12 there, 8 now" in message


def test_an_older_stopped_run_goes_on_from_its_own_model_if_its_start_is_gone(tmp_path):
    out = shutil.copytree(SAMPLES / "stopped-run-1", tmp_path / "run")
    record = json.loads((out / "run.json").read_text())
    record["settings"] |= {"init": "/old/install/simnet/shipped_model", "from_scratch": False}
    (out / "run.json").write_text(json.dumps(record))
    config = configure(FinetuneConfig, {"init": "shipped", "out": out})
    assert (config.model.hidden_size, config.adapt, config.text.tokenizer_version) == (8, False, 1)
    assert starting_model(config).folder == out
