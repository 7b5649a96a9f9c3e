"""The shipped model, and the wheel that carries it."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from benchmarks.everyday import SEARCH
from simnet.config.commands import FinetuneConfig
from simnet.config.files import SHIPPED, read_config, read_preset
from simnet.config.settings import with_settings
from simnet.parts.model import CAPTIONER
from simnet.saved.model_files import locate, read_weights
from simnet.saved.models import read_model
from simnet.saved.recorded import configure
from simnet.stages.export import shareable
from tests.toy import run_process

ROOT = Path(__file__).parents[2]


def test_it_is_small_has_no_captions_and_is_what_its_config_files_make():
    folder = locate(SHIPPED)
    assert sum(file.stat().st_size for file in folder.glob("model.*")) < 50e6
    assert not any(
        name.startswith(("memory.captions", "memory.keys")) for name in read_weights(folder)
    )
    about, preset = read_model(folder, CAPTIONER), FinetuneConfig()
    for stage in (1, 2):
        settings = read_config(ROOT / f"benchmarks/configs/shipped-{stage}.toml", FinetuneConfig)
        settings = read_preset(settings["preset"], FinetuneConfig) if stage == 1 else settings
        preset = with_settings(preset, settings | {"from_scratch": False})
    assert (about.shape, about.search) == (preset.model, SEARCH)
    adapted = configure(FinetuneConfig, {"init": SHIPPED, "data": ROOT})
    assert (adapted.init, adapted.model, adapted.index) == (folder, preset.model, "distilled")


def test_an_export_changes_none_of_its_parts():
    model = read_model(locate(SHIPPED))
    assert shareable(model).parts == model.parts


@pytest.mark.slow
def test_its_keywords_begin_with_the_subject(simnet_json):
    (record,) = simnet_json("caption", ROOT / "docs/cat.jpg", "--keywords")
    assert record["keywords"] == ["cat"]


@pytest.mark.slow
def test_it_scores_what_its_card_says_and_captions_photographs_alike(shared):
    def simnet_json(*arguments):
        """With the compiler's optimisations, which pay for a model of this size."""
        return json.loads(run_process(*arguments, "--json", XLA_FLAGS="")[0])

    data = (
        "--data",
        shared / "data/flickr8k",
        "--features",
        shared / "data/features/flickr8k-siglip.npz",
    )
    scores = simnet_json("evaluate", "--model", "shipped", *data, "--per-image")
    assert (scores["CIDEr"], scores["Bleu_4"]) == pytest.approx((0.843, 0.296), abs=0.004)
    rows = scores["per_image"][:2]
    photos = [next((shared / "data/flickr8k").rglob(row["image_id"])) for row in rows]
    sentences = [f"{row['caption'].capitalize()}." for row in rows]
    assert [row["caption"] for row in simnet_json("caption", *photos)] == sentences


@pytest.mark.slow
def test_the_wheel_holds_every_source_file_and_the_model(tmp_path):
    for name in ("simnet", "data_tools", "checkpoints/shipped"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    files = (file for name in ("simnet", "data_tools") for file in (tmp_path / name).rglob("*.*"))
    expected = {file.relative_to(tmp_path).as_posix() for file in files}
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", tmp_path], capture_output=True, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert expected <= set(wheel.namelist())
        assert json.loads(wheel.read("simnet/shipped_model/model.json"))["kind"] == CAPTIONER
        assert wheel.getinfo("simnet/shipped_model/model.safetensors").file_size > 1e7
