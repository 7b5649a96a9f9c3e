"""`simnet export --format onnx`: a folder that captions as SimNet does, without it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from data_tools.datasets.scenes import write_scenes
from data_tools.io.images import SQUASH, Framing, load_image
from data_tools.text.vocabulary import TextConfig
from simnet import api
from simnet.encoders.catalog import ENCODERS
from simnet.models.tokenizers import ImageCaptions, WordTokenizer
from simnet.parts.rerankers import RegisteredReranker
from simnet.saved.models import read_model, write_model
from simnet.stages.onnx_export import caption as script
from simnet.stages.onnx_export import folder as onnx_folder
from tests.simnet.encoders.tiny_encoder import save_tiny_vit

SMALL = {"hidden_size": 32, "epochs": 8, "learning_rate": 0.01}
ALONE = """import runpy, sys
sys.modules.update(dict.fromkeys(["simnet", "data_tools", "jax", "scipy", "onnx"]))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")"""


def run_script(folder, *paths):
    command = sys.executable, "-c", ALONE, folder / "caption.py", *paths
    return subprocess.run(command, capture_output=True, text=True, check=False)


def equal_lines(folder, model, photos, simnet):
    found, expected = run_script(folder, *photos), simnet("caption", "--model", model, *photos)[1]
    assert found.returncode == 0, found.stderr
    pairs = list(zip(found.stdout.splitlines(), expected.splitlines(), strict=True))
    assert len({line.split("\t")[1] for line, _ in pairs}) > 3  # or any search would pass
    return np.mean([a == b for a, b in pairs])


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return {
        "data": write_scenes(folder / "data", 250),
        "encoder": str(save_tiny_vit(folder / "vit")),
    }


@pytest.mark.slow
def test_the_default_pipeline_with_its_judge(scenes, simnet, tmp_path):
    run, copy, plain = tmp_path / "run", tmp_path / "copy", tmp_path / "plain"
    api.pretrain(**scenes, hidden_size=16, epochs=1, out=tmp_path / "first")
    search = {"beam_size": 5, "guidance": 2, "consensus": 10, "judge_weight": 40}
    api.finetune(init=tmp_path / "first", epochs=6, learning_rate=0.02, **search, out=run)
    api.export(model=run, format="onnx", out=copy)
    api.export(model=run, out=plain)
    assert set(read_model(plain).parts) == {"index", "judge", "confidence"}
    assert equal_lines(copy, plain, [scenes["data"] / "images"], simnet) >= 0.98
    held = b"".join(file.read_bytes() for file in copy.iterdir())
    for secret in (tmp_path.parent, Path(sys.prefix), Path(script.__file__).parent):
        assert str(secret).encode() not in held
    assert read_model(run).trained_on.images[:1].tobytes() not in held


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [{"layers": "ST+AT", "cell": "gru"}, {"layers": "2TF"}])
def test_layouts_with_regions(recipe, scenes, simnet, tmp_path):
    run, copy = tmp_path / "run", tmp_path / "copy"
    api.finetune(from_scratch=True, **scenes, **SMALL, **recipe, grid=2, out=run)
    api.export(model=run, format="onnx", out=copy)
    assert equal_lines(copy, run, [scenes["data"] / "images"], simnet) >= 0.98

    (broken := tmp_path / "a\nb.jpg").write_text("no picture")
    done = run_script(copy, broken, "docs/cat.jpg")
    assert (done.returncode, done.stdout.count("\n")) == (2, 1)
    assert "a\\u000ab.jpg can't be read" in done.stderr


@pytest.mark.slow
def test_graphs_that_write_other_captions_leave_nothing(scenes, refusal, tmp_path, monkeypatch):
    api.finetune(from_scratch=True, **scenes, **SMALL, out=tmp_path / "run")
    write_search = onnx_folder.write_search
    monkeypatch.setattr(
        onnx_folder,
        "write_search",
        lambda model, file: write_search(model.with_search(word_bonus=-9), file),
    )
    message = refusal("export", tmp_path / "run", "--format", "onnx", "--out", tmp_path / "copy")
    assert ("other captions" in message, list((tmp_path / "copy").iterdir())) == (True, [])


@pytest.mark.slow
def test_the_shipped_model(shared, simnet, tmp_path):
    api.export(model="shipped", format="onnx", out=tmp_path)
    photos = sorted((shared / "data/coco_sample").rglob("*.jpg"))[:12]
    assert equal_lines(tmp_path, "shipped", photos, simnet) > 0.9


def test_what_cannot_be_exported_is_named(finetuned, pretrained, refusal, tmp_path):
    out = "--format", "onnx", "--out", tmp_path / "copy"
    model = read_model(finetuned)
    write_model(model.with_parts(**RegisteredReranker.named(["mine"])), tmp_path / "ranked")
    assert "reranker-mine can't be exported" in refusal("export", tmp_path / "ranked", *out)
    assert "can't read images" in refusal("export", finetuned, *out)
    assert "pretrained" in refusal("export", pretrained, *out)
    assert "--format onnx" in refusal("export", finetuned, "--fast", *out[2:])
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize(
    ("tokens", "captions"),
    [
        (
            "word",
            ["a elephant isn't an dog's friend", "an uniform for $ 5 (50%) at AT&T", "a and b"],
        ),
        ("word", ["ein Äffchen an einem Ast", "über dem See"]),
        ("character", ["一只狗 在跑", "two cats"]),
    ],
)
def test_the_script_spells_sentences_as_simnet_does(tokens, captions):
    text = TextConfig(tokens, max_length=40, min_count=1)
    captions = [*captions, "the cat with a hat"][: len(captions) + ("a and b" in captions)]
    words = [list(map(text.tokenize, captions))]
    tokenizer = WordTokenizer.fit(ImageCaptions([captions], words), text)
    speller = object.__new__(script.Captioner)
    speller.settings = json.loads(json.dumps(onnx_folder._spelling(tokenizer)))
    for ids in map(tokenizer.encode, captions):
        found = speller.sentence([speller.settings["words"][n] for n in ids], True)
        assert found == tokenizer.as_sentence(tokenizer.decode(ids), True, "")


@pytest.mark.parametrize("framing", [SQUASH, Framing(20, Image.Resampling.BILINEAR)])
@pytest.mark.parametrize(
    ("name", "mode", "size"),
    [
        ("a.jpg", "RGB", (300, 200)),
        ("b.png", "RGBA", (31, 50)),
        ("c.gif", "P", (9, 9)),
        ("d.jpg", "CMYK", (40, 30)),
    ],
)
def test_the_script_reads_pictures_as_simnet_does(framing, name, mode, size, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (*size, 4), np.uint8)
    (tags := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(noise).convert(mode).save(tmp_path / name, exif=tags)
    reader = object.__new__(script.Captioner)
    reader.settings = onnx_folder._framing(
        replace(ENCODERS["siglip"], image_size=16, framing=framing)
    )
    np.testing.assert_equal(
        reader.pixels(tmp_path / name), load_image(tmp_path / name, 16, framing)
    )
