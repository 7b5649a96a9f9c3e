"""Plug-ins, as the docs' examples use them."""

import ast
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from data_tools.datasets import DataSource, load_dataset
from data_tools.datasets.scenes import write_scenes
from data_tools.text.batching import capacity_of
from data_tools.text.vocabulary import START
from simnet import InputError, api, extend
from simnet.config.files import load_plugin
from simnet.config.model import ModelConfig
from simnet.decoding.sampling import log_likelihood
from simnet.models.kernels.packing import pack
from simnet.objectives.captioning import cross_entropy
from simnet.saved.models import read_model
from tests.simnet.models.random_decoders import random_batch, random_decoder
from tests.toy import ANIMALS, COLOURS, TINY, forget_plugins

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
MGU = "--plugin", EXAMPLES / "minimal_gated_unit.py"
HISTOGRAM = "--plugin", EXAMPLES / "colour_histogram.py"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_is_short_and_uses_public_names_alone(path):
    text = path.read_text(encoding="utf-8")
    assert len(text.splitlines()) < 60
    public = {"simnet.extend": extend.__all__, "simnet": ["api"]}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("simnet", "data_tools")):
            assert {alias.name for alias in node.names} <= set(public[node.module])
        assert not getattr(node, "attr", "").startswith("_")


@pytest.mark.slow
def test_a_cell_and_an_encoder_go_from_an_ablation_to_a_pictures_caption(
    simnet_json, refusal, tmp_path
):
    scenes = write_scenes(tmp_path / "scenes", 60)
    recipe = "--data", scenes, "--encoder", "histogram", *TINY, "--epochs", 8, "--out", tmp_path
    grid = "--layers", "ST", "--seeds", 1, "--pretraining", "off", "--vary", "cell=lstm,mgu"
    rows = simnet_json("ablate", *MGU, *HISTOGRAM, *recipe, *grid)["rows"]
    assert [row["variant"] for row in rows] == ["cell=lstm", "cell=mgu"]
    assert rows[0]["parameters"] > rows[1]["parameters"]

    (model,) = tmp_path.glob("runs/*mgu/seed-0/finetune")
    example = load_dataset(DataSource(scenes)).split("test")[0]
    forget_plugins()
    assert "no cell called 'mgu'" in refusal("caption", "--model", model, example.path)
    assert "from histogram" in refusal("caption", "--model", model, example.path, *MGU)
    (row,) = simnet_json("caption", "--model", model, example.path, *MGU, *HISTOGRAM)
    assert example.captions[0].split()[-2] in row["caption"].rstrip(".").split()  # its colour


@pytest.mark.parametrize("conditioning", ["pre-inject", "init-inject+par-inject"])
def test_plain_layers_give_the_same_logits_stepwise_and_teacher_forced(conditioning):
    load_plugin(MGU[1])
    load_plugin(EXAMPLES / "residual_layer.py")
    decoder = random_decoder(ModelConfig("ST+RES+ST", 6, 4, "mgu", conditioning))
    features, targets = random_batch(13)

    @jax.jit
    def both(decoder, targets):
        packing, started = pack(targets, room), decoder.start(features)
        losses = cross_entropy(decoder.teacher_force(*started, packing)[1], packing.targets)
        return -log_likelihood(
            decoder.for_search(), *started, targets, START
        ).sum(), losses @ packing.real

    room = capacity_of(targets[None])
    np.testing.assert_allclose(*both(decoder, targets), rtol=1e-5)


@pytest.mark.slow
def test_an_objective_and_a_metric_are_used_and_recorded(toy, simnet_json, refusal, tmp_path):
    focal = tmp_path / "focal.py"
    focal.write_text((EXAMPLES / "focal_loss.py").read_text())
    plugins = "--plugin", focal, "--plugin", EXAMPLES / "word_recall.py"
    start = "finetune", *toy, *TINY, "--from-scratch", "--epochs", 3, "--learning-rate", 0
    own = *start, "--objective", "focal", "--selection-metric", "recall", "--out", tmp_path / "a"
    assert "no objective called 'focal'" in refusal(*own)
    result = simnet_json(*own, *plugins)
    simnet_json(*start, "--out", tmp_path / "b")
    first = [json.loads(next((tmp_path / run / "metrics.jsonl").open())) for run in "ab"]
    assert 0.5 < first[0]["loss"] / first[1]["loss"] < 0.95
    stored = json.loads((tmp_path / "a/model.json").read_text())["recipe"]
    assert (stored["objective"], stored["selection_metric"]) == ("focal", "recall")
    scored = simnet_json("evaluate", "--model", tmp_path / "a", "--split", "val", *plugins)
    assert scored["recall"] == result["recall"]

    focal.write_text(focal.read_text().replace("** 2", "** 3"))
    assert "the plug-in code: fingerprint" in refusal(*own, *plugins)
    forget_plugins()
    assert "recall" not in simnet_json("evaluate", "--model", tmp_path / "a")


def test_a_pretraining_objective_has_its_own_flags_and_finetune_starts_from_it(
    toy, simnet, simnet_json, refusal, tmp_path
):
    plugin, first = ("--plugin", EXAMPLES / "psi_contrastive.py"), tmp_path / "first"
    command = "pretrain", *plugin, *toy, *TINY, "--contrast-temperature", 0.2, "--out", first
    assert "without --objective psi-contrastive" in refusal(*command)
    assert "Cosines are divided by this" in simnet("pretrain", *plugin, "--help")[1]
    result = simnet_json(*command, "--objective", "psi-contrastive", "--epochs", 4)
    losses = [json.loads(row)["loss"] for row in (first / "metrics.jsonl").open()]
    assert losses[-1] < 0.95 * losses[0]
    assert result["val_loss"] > 0
    assert "contrast_temperature = 0.2" in (first / "config.toml").read_text()

    forget_plugins()
    flags = *TINY, "--epochs", 1, "--learning-rate", 0, "--out", tmp_path / "second"
    simnet_json("finetune", "--init", first, *flags)
    np.testing.assert_equal(read_model(tmp_path / "second").weights, read_model(first).weights)


def test_a_whole_decoder_learns_to_caption_in_its_own_tokens(toy, simnet_json, refusal, tmp_path):
    plugin = "--plugin", EXAMPLES / "byte_decoder.py"
    flags = *toy, *TINY, "--decoder", "bytes", "--epochs", 20, "--batch-size", 12, "--out", tmp_path
    guided = "--index", "learned", "--guidance", 15, "--consensus", 80, "--beam-size", 3
    simnet_json("finetune", *plugin, "--from-scratch", *flags, *guided)
    rows = simnet_json("evaluate", "--model", tmp_path, *plugin, "--per-image")["per_image"]
    wanted = (f"{COLOURS[n % 3]} {ANIMALS[n % 4]}" for n in range(72, 96))
    assert sum(words in row["caption"] for words, row in zip(wanted, rows, strict=True)) >= 22
    forget_plugins()
    assert "no decoder called 'bytes'" in refusal("evaluate", "--model", tmp_path)


@pytest.mark.slow
def test_a_whole_decoder_can_be_pretrained_and_trained_self_critically(toy, simnet_json, tmp_path):
    plugin, first = ("--plugin", EXAMPLES / "byte_decoder.py"), tmp_path / "first"
    simnet_json("pretrain", *plugin, *toy, *TINY, "--decoder", "bytes", "--out", first)
    flags = *TINY, "--epochs", 1, "--self-critical-epochs", 1, "--out", tmp_path / "second"
    flags += "--beam-size", 3
    simnet_json("finetune", *plugin, "--init", first, *flags)
    before, after = (read_model(tmp_path / name).weights for name in ("first", "second"))
    assert 0 < np.abs(before["see.kernel"] - after["see.kernel"]).max() < 0.2


def test_a_reranker_sees_the_picture_and_the_captions_as_text(simnet_json, tmp_path):
    colours = [COLOURS[number % 3] for number in range(60)]
    for number, colour in enumerate(colours):
        Image.new("RGB", (9 + number, 9), colour).save(tmp_path / f"{number}.png")
    rows = (f"{number}.png,{colour}" for number, colour in enumerate(colours))
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    # The decoder can't tell the pictures apart, so only the reranker can.
    extend.register_encoder("flat", image_size=4, width=3)(lambda pixels: np.ones((len(pixels), 3)))
    flags = "--plugin", EXAMPLES / "colour_check.py", "--data", tmp_path
    recipe = "--encoder", "flat", *TINY, "--epochs", 8, "--reranker", "colour-check"
    simnet_json("finetune", "--from-scratch", *flags, *recipe, "--out", tmp_path / "run")

    def captions(*more):
        pictures = (tmp_path / f"{number}.png" for number in range(3))
        rows = simnet_json("caption", "--model", tmp_path / "run", *flags[:2], *more, *pictures)
        return [row["caption"] for row in rows]

    assert captions() == [f"{colour.title()}." for colour in COLOURS]
    assert len(set(captions("--plain"))) == 1


def test_a_metric_is_the_mean_of_its_images_and_gets_an_interval(tmp_path):
    (tmp_path / "all.csv").write_text("image,caption\n" + "a.jpg,red fox\nb.jpg,one cat\n" * 2)
    results = [
        {"image_id": "a.jpg", "caption": "A red fox."},
        {"image_id": "b.jpg", "caption": "cat"},
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))
    files = {"results": tmp_path / "results.json", "references": tmp_path / "all.csv"}
    found = api.evaluate(**files, plugin=EXAMPLES / "word_recall.py", metrics="recall")
    assert (found["recall"], found["intervals"]) == (0.75, {"recall": [0.5, 1.0]})


def test_an_edited_encoder_is_not_served_from_the_cache(tmp_path):
    plugin, scenes = tmp_path / "plugin.py", write_scenes(tmp_path / "scenes", 4)

    def extract(text):
        plugin.write_text(text)
        return np.load(api.extract(data=scenes, encoder="histogram", plugin=plugin, out=out)["out"])

    source, out = HISTOGRAM[1].read_text(), tmp_path / "features.npz"
    assert extract(source)["features"].sum() == pytest.approx(4)
    assert extract(source.replace("/ len(row)", "/ 512"))["features"].sum() == pytest.approx(8)
    with pytest.raises(InputError, match=r"shape \(4, 65\), and gave \(4, 64\)"):
        extract(source.replace("width=64", "width=65"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\ny = x / 0", "line 2: ZeroDivisionError"),
        ("def (", "SyntaxError"),
        ("raise SystemExit", "line 1: SystemExit"),
        ("import simnet\nsimnet.extend.register_cell('gru')(dict)", "'gru' is built in"),
        ("import simnet\nsimnet.extend.register_layer('r2')", "capital letters"),
    ],
)
def test_a_faulty_plugin_is_named_with_its_line(text, message, refusal, tmp_path):
    (tmp_path / "mine.py").write_text(text)
    found = refusal("check", "--plugin", tmp_path / "mine.py")
    assert "mine.py" in found
    assert message in found
