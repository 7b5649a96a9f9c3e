"""The shipped model, and the wheel that carries it."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from simnet.config.commands import FinetuneConfig
from simnet.config.files import SHIPPED
from simnet.saved.decoders import CAPTIONER, DecoderDescription
from simnet.saved.models import locate, read_weights
from simnet.saved.recorded import configure

ROOT = Path(__file__).parents[2]


def test_it_is_small_has_no_captions_and_is_what_its_preset_makes():
    folder = locate(SHIPPED)
    assert sum(file.stat().st_size for file in folder.iterdir()) < 20e6
    assert not any(
        name.startswith(("memory.captions", "memory.keys")) for name in read_weights(folder)
    )
    about, preset = (
        DecoderDescription.read(folder, CAPTIONER),
        configure(FinetuneConfig, {"preset": "best", "data": ROOT}),
    )
    assert (about.model, about.decoding) == (preset.model, preset.search)
    adapted = configure(FinetuneConfig, {"init": SHIPPED, "data": ROOT})
    assert (adapted.init, adapted.model, adapted.memory) == (folder, preset.model, "distilled")


@pytest.mark.slow
def test_it_scores_what_its_card_says_and_captions_photographs_alike(shared, simnet_json):
    data = (
        "--data",
        shared / "data/flickr8k",
        "--features",
        shared / "data/features/flickr8k-siglip.npz",
    )
    scores = simnet_json("evaluate", "--model", "shipped", *data, "--per-image")
    assert (scores["CIDEr"], scores["Bleu_4"]) == pytest.approx((0.886, 0.322), abs=0.004)
    rows = scores["per_image"][:2]
    photos = [next((shared / "data/flickr8k").rglob(row["image_id"])) for row in rows]
    assert [r["caption"] for r in simnet_json("caption", *photos)] == [r["caption"] for r in rows]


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
