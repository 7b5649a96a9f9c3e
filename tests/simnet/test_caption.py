"""From pictures: caption, the Python API and --train-encoder. The encoder is a tiny one."""

import csv
import io
import json
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pycocotools.coco import COCO

import simnet as package
from data_tools.datasets import DataSource, Example, load_dataset
from data_tools.datasets.results import match_results, read_results
from data_tools.datasets.scenes import write_scenes
from data_tools.io.images import load_image
from simnet import Captioner, Decoding, InputError
from simnet.__main__ import COMMANDS, dispatch
from simnet.encoders import streaming, weights
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.loading import Encoder
from simnet.saved.model_files import read_weights
from tests.simnet.encoders.tiny_encoder import save_tiny, tiny_spec, tiny_tensors


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("tiny")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ENCODERS, "resnet50", tiny_spec())
        path = save_tiny(out / "tiny")
        patch.setattr(weights, "download", lambda *_: path)
        data = f"--data={write_scenes(out / 'scenes', 300)}", "--encoder=resnet50"
        recipe = "--hidden-size=24", "--epochs=2", "--batch-size=32", "--learning-rate=0.02"
        dispatch(["pretrain", *data, *recipe, "--objective=paper", f"--out={out / 'pretrain'}"])
        folders = f"--init={out / 'pretrain'}", f"--out={out / 'finetune'}"
        dispatch(["finetune", *recipe, *folders])
        yield out / "finetune"


@pytest.fixture(scope="module")
def scenes(model):
    return load_dataset(DataSource(model.parent / "scenes")).split("test")


def test_captioning_imports_no_slow_library_that_it_does_not_need():
    slow = "numba", "scipy.sparse", "scipy.linalg", "sklearn", "nltk"
    modules = "simnet.caption, simnet.captioner, simnet.retrieval.guidance"
    script = f"import sys, {modules}; sys.exit(any(map(sys.modules.get, {slow})))"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def photos(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, scene in zip(("=1+1.png", "b.png", "._hidden.png"), scenes, strict=False):
        shutil.copy(scene.path, name)
    return tmp_path


@pytest.mark.slow
def test_pictures_get_the_captions_that_their_features_get(model, scenes, simnet_json):
    from_features = simnet_json("evaluate", "--model", model, "--per-image")["per_image"]
    from_pictures = simnet_json("caption", "--model", model, *(scene.path for scene in scenes))
    assert [row["image"] for row in from_pictures] == [str(scene.path) for scene in scenes]
    sentences = [f"{row['caption'].capitalize()}." for row in from_features]
    assert [row["caption"] for row in from_pictures] == sentences
    assert len({row["caption"] for row in from_pictures}) > 1


@pytest.mark.slow
def test_a_damaged_picture_is_named_and_the_others_are_done(model, photos, simnet):
    (photos / "a-cut.png").write_bytes((photos / "b.png").read_bytes()[:200])
    status, output, messages = simnet("caption", "--model", model, ".", "--json")
    assert status == 2
    assert "a-cut.png" in messages
    assert [row["image"] for row in json.loads(output)] == ["=1+1.png", "b.png"]


@pytest.mark.slow
def test_every_format_holds_the_same_captions(model, photos, simnet):
    text, table, coco = (
        simnet("caption", "--model", model, ".", "--format", name)[1]
        for name in ("text", "csv", "coco")
    )
    names, captions, percents = zip(*(line.split("\t") for line in text.splitlines()), strict=True)
    assert json.loads(coco) == [
        {"image_id": n, "caption": c.lower()[:-1]} for n, c in zip(names, captions, strict=True)
    ]
    rows = list(csv.DictReader(io.StringIO(table)))
    assert [row["image"] for row in rows] == ["'=1+1.png", "b.png"]
    assert tuple(row["caption"] for row in rows) == captions
    assert tuple(f"{float(row['confidence']):.0%}" for row in rows) == percents


@pytest.mark.slow
def test_doubtful_captions_are_left_out_and_counted(model, scenes, simnet, simnet_json, refusal):
    command = "caption", "--model", model, *(scene.path for scene in scenes[:5])
    rows = simnet_json(*command)
    least = sorted(row["confidence"] for row in rows)[2]
    status, output, messages = simnet(*command, "--min-confidence", least, "--json")
    assert (status, json.loads(output)) == (0, [row for row in rows if row["confidence"] >= least])
    assert ": 2 of 5" in messages
    assert "from 0 to 1" in refusal(*command, "--min-confidence", 50)


@pytest.mark.slow
def test_only_new_pictures_are_encoded(model, scenes, photos, simnet_json, monkeypatch):
    monkeypatch.setenv("SIMNET_CACHE", str(photos / ".cache"))
    monkeypatch.setattr("simnet.encoders.onnx.encoder.find_spec", lambda name: None)
    counts, run = [], Encoder.run

    def counting(encoder, pixels, *others, **options):
        counts.append(len(pixels))
        return run(encoder, pixels, *others, **options)

    def caption(*flags):
        counts.clear()
        return simnet_json("caption", "--model", model, ".", *flags), sum(counts)

    monkeypatch.setattr(Encoder, "run", counting)
    first, encoded = caption()
    assert (encoded, caption(), caption("--beam-size", 1)[1]) == (2, (first, 0), 0)
    assert caption("--fast")[1] == 2
    shutil.copy(scenes[5].path, "b.png")
    changed, encoded = caption()
    assert (encoded, changed[0]) == (1, first[0])
    assert changed[1] != first[1]
    for file in photos.glob(".cache/pictures/*/*"):
        file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert caption() == (changed, 2)


@pytest.mark.slow
def test_n_best_lists_and_ensembles(model, photos, simnet_json):
    flags = "b.png", "--n-best", 4, "--length-penalty", 0, "--word-bonus", 0
    (alone,) = simnet_json("caption", "--model", model, *flags)
    (twice,) = simnet_json("caption", "--model", model, "--model", model, *flags)
    texts = [row["caption"] for row in alone["n_best"]]
    assert texts == [row["caption"] for row in twice["n_best"]]
    assert (len(set(texts)), texts[0]) == (4, alone["caption"])
    totals = [row["log_probability"] for row in alone["n_best"]]
    assert totals == sorted(totals, reverse=True)


@pytest.mark.slow
def test_the_api_takes_paths_pictures_and_arrays(model, scenes):
    captioner, path = Captioner.load(model), scenes[0].path
    with Image.open(path) as picture:
        pixels = np.asarray(picture)
        forms = [path, str(path), picture, pixels, pixels / 255]
        assert captioner.caption(forms) == [captioner.caption(path)] * 5
    assert captioner.caption([]) == []
    drawn = [captioner.caption(forms, Decoding(sample=True, seed=seed)) for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]
    with pytest.raises(InputError, match=r"nowhere\.png"):
        captioner.caption(["nowhere.png"])


@pytest.mark.slow
def test_the_first_caption_comes_before_most_pictures_are_read(model, scenes, monkeypatch):
    read = []
    monkeypatch.setattr(streaming, "load_image", lambda *how: read.append(how) or load_image(*how))
    next(Captioner.load(model).stream([scenes[0].path] * 10_000))
    assert 0 < len(read) <= 24


@pytest.mark.slow
def test_other_encoder_weights_are_refused(model, photos, refusal):
    other = save_tiny(photos / "other.safetensors", seed=1)
    message = refusal("caption", "--model", model, "b.png", "--encoder-weights", other)
    assert message.count("resnet50 (2,048 wide, weights") == 2


@pytest.mark.slow
def test_a_trained_encoder_moves_slowly_and_is_saved_with_the_model(
    model, simnet_json, tmp_path, monkeypatch
):
    write_scenes(tmp_path / "scenes", 20)
    flags = "--init", model, "--data", tmp_path / "scenes", "--extend-vocabulary", "--train-encoder"
    simnet_json("finetune", *flags, "--no-adapt", "--epochs", 2, "--out", tmp_path / "out")
    before, after = read_weights(model), read_weights(tmp_path / "out")
    tower_moved = np.abs(
        after["tower.hidden.0.recurrent"] - before["tower.hidden.0.recurrent"]
    ).max()
    for name, stock in tiny_tensors().items():
        assert 0 < np.abs(after[f"encoder.{name}"] - stock).max() < tower_moved / 20

    monkeypatch.setattr(weights, "download", lambda *_: pytest.fail("stock weights were read"))
    (row, *_) = simnet_json("evaluate", "--model", tmp_path / "out", "--per-image")["per_image"]
    picture = next((tmp_path / "scenes").rglob(row["image_id"]))
    assert Captioner.load(tmp_path / "out").caption(picture) == row["caption"]


def test_the_public_names_load():
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__


def test_help_loads_no_heavy_library():
    program = f"""
import contextlib, sys
from simnet.__main__ import dispatch
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        dispatch([command, "--help"])
print({{"jax", "ml_dtypes", "sklearn", "numba", "nltk", "scipy.sparse"}} & sys.modules.keys())
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    assert output.count(b"usage: simnet") == len(COMMANDS)
    assert output.endswith(b"set()\n")


@pytest.mark.slow
def test_txt_files_are_written_beside_the_images_and_replace_nothing_unasked(
    model, photos, simnet, refusal
):
    (photos / "b.txt").write_text("mine")
    command = "caption", "--model", model, ".", "--format", "txt", "--prefix", "Zoë's"
    assert "skipped" in simnet(*command)[2]
    assert (photos / "b.txt").read_text() == "mine"
    assert (photos / "=1+1.txt").read_text(encoding="utf-8").startswith("Zoë's a ")
    (photos / "b.txt").chmod(0o600)
    assert simnet(*command, "--overwrite")[0] == 0
    assert (photos / "b.txt").stat().st_mode & 0o777 == 0o600
    assert (photos / "b.txt").read_text(encoding="utf-8").startswith("Zoë's a ")
    shutil.copy("b.png", "b.jpg")
    assert "would share the file b.txt" in refusal(*command)


@pytest.mark.slow
def test_cocos_own_tools_accept_the_results(model, scenes, simnet, tmp_path):
    (photos := tmp_path / "test2014").mkdir()
    images = [{"id": n, "file_name": f"COCO_test2014_{n:012}.jpg"} for n in (14, 1)]
    for image, scene in zip(images, scenes, strict=False):
        shutil.copy(scene.path, photos / image["file_name"])
    info = tmp_path / "image_info_test2014.json"
    info.write_text(json.dumps({"info": {}, "images": images}))
    ways = [photos], [info], [info, "--images", photos]
    outcomes = [simnet("caption", "--model", model, "--format", "coco", *way) for way in ways]
    for status, output, messages in outcomes:
        assert status == 0, messages
        assert sorted(COCO(info).loadRes(json.loads(output)).imgToAnns) == [1, 14]


@pytest.mark.slow
def test_training_reads_the_images_inside_a_parquet_file(model, simnet_json, tmp_path):
    examples = load_dataset(DataSource(write_scenes(tmp_path / "scenes", 120))).examples
    rows = [
        {
            "image": {"bytes": e.path.read_bytes(), "path": e.name},
            "split": e.split,
            "text": e.captions,
        }
        for e in examples
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "data.parquet")
    flags = "--from-scratch", "--encoder", "resnet50", "--hidden-size", 8, "--epochs", 1
    inside, beside = (
        simnet_json(
            "finetune", "--data", tmp_path / name, *flags, "--out", tmp_path / f"{name}-run"
        )
        for name in ("data.parquet", "scenes")
    )
    assert inside["samples"] == beside["samples"] != []


def test_a_rerun_clears_its_own_partial_files_and_no_others(simnet, tmp_path):
    kept = ["a.jpg", "a.txt", ".notes.txt.0123abcd.partial", ".a.txt.partial"]
    for name in [*kept, ".a.txt.0123abcd.partial"]:
        (tmp_path / name).write_text("mine")
    assert simnet("caption", tmp_path, "--format", "txt")[0] == 0
    assert {file.name for file in tmp_path.iterdir()} == set(kept)


def test_a_page_of_the_users_own_is_refused_before_any_work(refusal, tmp_path):
    (page := tmp_path / "index.html").write_text("mine")
    assert "is there already" in refusal("caption", tmp_path, "--attention", page)
    assert page.read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("n_best", [1, 3])
def test_what_caption_writes_in_any_format_is_read_as_results(model, photos, simnet, n_best):
    examples = [Example(name, name, None, "test", ("a star",)) for name in ("=1+1.png", "b.png")]
    found = []
    for name in ("coco", "json", "text", "csv", "txt"):
        flags = "--format", name, "--n-best", n_best
        output = simnet("caption", "--model", model, photos, *flags)[1]
        (file := photos / "output").write_text(output, encoding="utf-8")
        path = photos if name == "txt" else file
        found.append(match_results(path, read_results(path), examples))
    assert len(found[0]) == 2
    assert found[1:] == [{name: f"{text.capitalize()}." for name, text in found[0].items()}] * 4


@pytest.mark.slow
def test_training_reads_the_images_inside_tar_shards(model, simnet_json, tmp_path):
    folder = write_scenes(tmp_path / "scenes", 120)
    (shards := tmp_path / "shards").mkdir()
    for example in load_dataset(DataSource(folder)).examples:
        (text := example.path.with_suffix(".caption")).write_text("\n".join(example.captions))
        with tarfile.open(shards / f"{example.split}-000.tar", "a") as shard:
            shard.add(example.path, example.name)
            shard.add(text, text.name)
    flags = "--from-scratch", "--encoder", "resnet50", "--hidden-size", 8, "--epochs", 1
    in_shards, in_folder = (
        simnet_json("finetune", "--data", data, *flags, "--out", tmp_path / f"{data.name}-run")
        for data in (shards, folder)
    )
    assert in_shards["samples"] == in_folder["samples"] != []
