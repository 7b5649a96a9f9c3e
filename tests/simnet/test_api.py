"""`simnet.api` and config files."""

import json
import runpy
import tomllib
from pathlib import Path

import numpy as np
import pytest

from simnet import InputError, api
from simnet.cli import parse
from simnet.config.ablation import AblateConfig
from simnet.config.commands import FinetuneConfig, PretrainConfig
from simnet.encoders.catalog import ENCODERS
from simnet.saved.recorded import configure
from simnet.stages.ablation_plan import plan_runs
from tests.simnet.encoders.tiny_encoder import save_tiny, tiny_spec
from tests.toy import TINY

ROOT = Path(__file__).parents[2]


def has_its_declared_keys(result, kind):
    return kind.__required_keys__ <= result.keys() <= kind.__annotations__.keys()


@pytest.mark.slow
def test_a_runs_config_repeats_it_from_python_byte_for_byte(pretrained, finetuned, tmp_path):
    stages = [
        (api.pretrain, pretrained, api.PretrainResult),
        (api.finetune, finetuned, api.FinetuneResult),
    ]
    for stage, first, kind in stages:
        rows, again = [], tmp_path / first.name
        result = stage(config=str(first / "config.toml"), out=again, on_epoch=rows.append)
        for name in ("model.safetensors", "model.json", "metrics.jsonl", "config.toml"):
            assert (again / name).read_bytes() == (first / name).read_bytes()
        assert rows == [json.loads(line) for line in (again / "metrics.jsonl").open()]
        assert result == json.loads((again / "run.json").read_text())["result"]
        assert has_its_declared_keys(result, kind)


def test_the_api_returns_what_the_command_prints(finetuned, simnet_json):
    result = api.evaluate(model=str(finetuned), split="val", per_image=True, seed=np.int64(3))
    flags = "--model", finetuned, "--split", "val", "--per-image", "--seed", 3
    assert result == simnet_json("evaluate", *flags)
    assert has_its_declared_keys(result, api.EvaluateResult)


@pytest.mark.slow
def test_a_callback_can_stop_a_run_that_later_goes_on(finetuned, tmp_path):
    flags, rows = {"config": finetuned / "config.toml", "out": tmp_path}, []
    with pytest.raises(ZeroDivisionError):
        api.finetune(**flags, on_epoch=lambda row: 1 / (row["epoch"] - 10))
    api.finetune(**flags, on_epoch=rows.append)
    assert [row["epoch"] for row in rows] == [11, 12]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"hiden_size": 4}, "Did you mean hidden_size?"),
        ({"epochs": "many"}, "epochs must be a whole number"),
        ({"epochs": True}, "epochs must be a whole number"),
        ({"optimizer": "lion"}, "one of adam, sgd"),
        ({"vary": "epochs=1,x"}, "epochs must be a whole number"),
        ({"preset": "bets"}, "--preset must be one of"),
        ({"config": "nowhere.toml"}, "can't be read"),
    ],
)
def test_mistakes_raise_and_never_exit(flags, message, tmp_path):
    with pytest.raises(InputError, match=message):
        api.ablate(out=tmp_path, **flags)


def test_flags_beat_the_file_which_beats_init_and_the_preset(pretrained, tmp_path):
    (path := tmp_path / "recipe.toml").write_text(
        f"\ufeffpreset = 'merge-tutorial'\r\nmax-length = 9\ndropout = 0\ninit = '{pretrained}'\n"
        "word_vectors = 'glove.txt'\n[finetune]\nepochs = 3\n[pretrain]\nepochs = 5\npairs = 9"
    )
    config = parse("finetune", FinetuneConfig, ["--config", str(path), "--epochs", "8"])
    assert (config.training.epochs, config.text.max_length) == (8, 9)
    assert (config.model.hidden_size, config.search.beam_size) == (32, 1)
    assert config.words.word_vectors == tmp_path / "glove.txt"
    assert configure(FinetuneConfig, {"config": path}).training.epochs == 3
    assert configure(FinetuneConfig, {"config": path, "from_scratch": True}).init is None


def test_naming_the_default_preset_changes_nothing():
    assert configure(PretrainConfig, {"preset": "simnet"}) == configure(PretrainConfig, {})


def test_flags_are_judged_together_with_the_file(tmp_path):
    (tmp_path / "a.toml").write_text("self_critical_epochs = 2\nfrom_scratch = true")
    flags = ["--config", str(tmp_path / "a.toml"), "--epochs", "0"]
    assert parse("finetune", FinetuneConfig, flags).training.epochs == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hidden_sise = 64", "'hidden_sise'. Did you mean hidden_size?"),
        ("epochs = 1\ncell = gru", "line 2"),
        ("dropout = '0.5'", "dropout must be a number"),
        ("[model]\nhidden_size = 3", "no setting called 'model'"),
        ("\n", "is empty"),
        ("config = 'a.toml'", "can't name another"),
    ],
)
def test_a_mistake_in_a_config_file_is_named(text, message, refusal, tmp_path):
    (tmp_path / "a.toml").write_text(text)
    found = refusal("pretrain", "--config", tmp_path / "a.toml", *TINY)
    assert "a.toml" in found
    assert message in found


@pytest.mark.parametrize(
    "path",
    [p for p in sorted(ROOT.glob("benchmarks/configs/*.toml")) if "shipped" not in p.stem],
    ids=lambda p: p.stem,
)
def test_the_published_configs_describe_runs(path, tmp_path):
    config = configure(AblateConfig, {"config": path, "data": tmp_path})
    seeds = tomllib.loads(path.read_text(encoding="utf-8"))["ablate"]["seeds"]
    typed = {
        name: value
        for name, value in config.given.items()
        if name not in ("config", *vars(config.grid))
    }
    assert {run.seed for run in plan_runs(config.grid, typed, tmp_path)} == set(range(seeds))


@pytest.mark.slow
def test_the_notebook_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ENCODERS, "resnet50", tiny_spec())
    monkeypatch.setattr("simnet.encoders.weights.download", lambda *_: save_tiny(tmp_path / "tiny"))
    names = runpy.run_path(str(ROOT / "docs/examples/notebook.py"))
    assert len(names["curve"]) == 4
    assert names["scores"]["CIDEr"] > 1
