import json
import shutil

import numpy as np
import pytest

from data_tools.features.files import Features, write_features
from simnet import Captioner, api
from simnet.config.decoding import Decoding
from simnet.encoders.onnx.converting import sample_pictures
from simnet.encoders.weights import read_checkpoint
from simnet.saved.model_files import read_weights
from simnet.saved.models import read_model
from tests.simnet.encoders.test_hub import FIRST, SECOND
from tests.simnet.encoders.tiny_encoder import save_tiny_vit
from tests.simnet.vlm.tiny_vlm import CAPTIONS, RECIPE
from tests.toy import run_process

QUICKLY = RECIPE | {"epochs": 2}


def flags(settings):
    return [
        word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", value)
    ]


def pictures(colours):
    return [colours / f"images/{number}.png" for number in (30, 31, 32)]


def test_it_learns_capitals_punctuation_and_other_letters(tuned, colours, simnet_json):
    captions = Captioner.load(tuned).caption(pictures(colours))
    assert all(each in own for each, own in zip(captions, CAPTIONS.values(), strict=True))
    scores = simnet_json("evaluate", "--model", tuned)
    assert scores["Bleu_1"] == pytest.approx(1)
    assert scores["perplexity"] < 2


def test_only_what_was_trained_is_saved(tuned, base):
    adapters = {f"tower.adapters.{name}_{side}" for name in "qvo" for side in ("down", "up")}
    assert read_weights(tuned).keys() == adapters | {"tower.connector_change"}
    assert read_model(tuned).shape.decoder == str(base)
    card = (tuned / "README.md").read_text()
    assert f"`{base.name}`, with LoRA adapters" in card
    assert str(base) not in card


def test_saved_weights_mean_what_the_format_says(tuned):
    stored, changes = read_weights(tuned), read_model(tuned).decoder("float32").changes()
    down, up = (stored[f"tower.adapters.v_{side}"][1] for side in ("down", "up"))
    expected = {
        "model.connector.modality_projection.proj": 0.2 * stored["tower.connector_change"],
        "model.text_model.layers.1.self_attn.v_proj": 2 * down @ up,
    }
    for name, change in expected.items():
        assert change.any()
        np.testing.assert_allclose(changes[name].T, change, atol=1e-6)


def test_fast_rounds_the_tower_and_merges_no_patches(base, monkeypatch):
    tower = read_checkpoint(str(base))
    pixels, grid = sample_pictures(tower.spec.image_size), tower.spec.region_grid

    def regions(fast):
        return tower.load("float32", fast).run(pixels, 3, grid=grid).regions

    exact = regions(False)
    assert 0 < np.linalg.norm(regions(True) - exact) < 0.05 * np.linalg.norm(exact)
    monkeypatch.setattr("simnet.encoders.onnx.encoder.find_spec", lambda name: None)
    np.testing.assert_array_equal(regions(True), exact)


def test_a_model_runs_as_it_comes_and_follows_its_prompt(base, colours, simnet, simnet_json):
    picture = pictures(colours)[0]
    usual, asked = (
        simnet_json("caption", "--model", base, picture, *prompt)[0]["caption"]
        for prompt in ([], ["--prompt", "Say."])
    )
    assert usual != asked
    status, output, messages = simnet("evaluate", "--model", base, "--data", colours, "--json")
    assert status == 0
    assert json.loads(output)["perplexity"] > 100
    assert "may have been trained on" in messages


def test_a_stopped_run_ends_as_a_whole_one_does_on_any_devices(base, colours, tmp_path):
    settings = {"decoder": str(base), "data": colours, **QUICKLY}
    api.finetune(**settings, out=tmp_path / "whole")

    def stop(row):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.finetune(**settings, out=tmp_path / "stopped", on_epoch=stop)
    api.finetune(**settings, out=tmp_path / "stopped")
    run_process("finetune", *flags(settings), "--out", tmp_path / "two", JAX_NUM_CPU_DEVICES=2)
    whole, stopped, two = (read_weights(tmp_path / n) for n in ("whole", "stopped", "two"))
    for name, weight in whole.items():
        np.testing.assert_array_equal(stopped[name], weight)
        np.testing.assert_allclose(two[name], weight, atol=2e-3)


def test_the_embedding_and_the_judge_of_another_encoder_help_it(
    base, colours, tmp_path, simnet_json
):
    first = {"encoder": str(save_tiny_vit(tmp_path / "vit")), "hidden_size": 8, "min_count": 1}
    api.pretrain(data=colours, out=tmp_path / "pretrained", **first)
    out, weights = tmp_path / "helped", {"guidance": 1, "consensus": 1, "judge_weight": 1}
    api.finetune(decoder=str(base), init=tmp_path / "pretrained", out=out, **RECIPE, **weights)

    model = read_model(out)
    assert {part.KIND for part in model.search_helpers(model.search)} == {
        "distilled index",
        "judge",
    }
    assert [each.encoder.name for each in model.by_encoder] == [first["encoder"], str(base)]
    captions = Captioner.load(out).caption(pictures(colours))
    assert [caption.split()[1] for caption in captions] == list(CAPTIONS)
    assert simnet_json("evaluate", "--model", out)["Bleu_1"] > 0.9


def test_it_can_be_trained_further_and_self_critically(tuned, colours, tmp_path):
    result = api.finetune(init=tuned, out=tmp_path, epochs=1, self_critical_epochs=1)
    assert result["before"]["Bleu_1"] == pytest.approx(1)
    settings = json.loads((tmp_path / "run.json").read_text())["settings"]
    assert (settings["grid"], settings["prompt"], settings["batch_size"]) == (2, "Say.", 10)


def test_an_ablation_puts_it_beside_other_layouts(base, colours, tmp_path, simnet):
    names = tuple(path.name for path in sorted((colours / "images").iterdir()))
    write_features(tmp_path / "f.npz", Features(names, np.eye(3, dtype="f4")[np.arange(36) % 3]))
    given = flags(QUICKLY | {"data": colours, "features": tmp_path / "f.npz", "hidden_size": 8})
    grid = "--layers", "ST", base, "--pretraining", "off", "--seeds", 1
    status, output, messages = simnet("ablate", *given, *grid, "--out", tmp_path / "out")
    assert status == 0, messages
    models = [read_model(run) for run in (tmp_path / "out").glob("runs/*/*/finetune")]
    assert {model.shape.decoder for model in models} == {"layered", str(base)}
    assert "ST scratch" in output


def test_a_hub_model_is_recorded_with_its_commit(hub, base, colours, tmp_path, simnet, refusal):
    hub.commits[FIRST] = {path.name: path.read_bytes() for path in base.iterdir()}
    assert "type 'vit'" in refusal("caption", "--model", "lab/other@v2", pictures(colours)[0])
    assert simnet("caption", "--model", "lab/vlm", pictures(colours)[0])[0] == 0
    api.finetune(decoder="lab/vlm", data=colours, out=tmp_path / "run", **QUICKLY)
    hub.refs["main"] = SECOND
    assert simnet("export", tmp_path / "run", "--out", tmp_path / "copy")[0] == 0
    assert read_model(tmp_path / "copy").shape.decoder == f"lab/vlm@{FIRST}"
    assert 'base_model: "lab/vlm"' in (tmp_path / "copy/README.md").read_text()

    hub.refusal = 403, {"X-Error-Code": "GatedRepo"}
    assert "gated" in refusal("caption", "--model", "lab/closed", pictures(colours)[0])
    assert "gated" in refusal("finetune", "--decoder", "lab/closed", "--data", colours)


def test_an_export_for_transformers_opens_as_it_comes(
    tuned, base, colours, tmp_path, simnet, refusal
):
    assert "--format transformers" in refusal("export", tuned, "--out", tmp_path)
    for _ in range(2):  # an earlier export is replaced, and a published model is not
        assert simnet("export", tuned, "--format", "transformers", "--out", tmp_path)[0] == 0
    other = shutil.copytree(base, tmp_path.with_name("published"))
    (other / "README.md").write_text("Theirs")
    assert "no earlier export" in refusal(
        "export", tuned, "--format", "transformers", "--out", other
    )
    greedily = Decoding(beam_size=1, prompt="Say.")
    ours, copy = (Captioner.load(m).caption(pictures(colours), greedily) for m in (tuned, tmp_path))
    assert ours == copy
    assert not any(str(base).encode() in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "qwen2"}, "model_type 'qwen2'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "rope_type 'llama3'"),
        ({"hidden_size": 2**20, "intermediate_size": 2**20}, "GB of memory"),
        ({"intermediate_size": 40}, "asks for (40, 32)"),
        ({"num_attention_heads": 0}, "config.json has a setting that can't be used"),
    ],
)
def test_a_model_that_cannot_run_is_refused_with_its_cause(
    base, colours, tmp_path, refusal, change, cause
):
    copy = shutil.copytree(base, tmp_path / "copy")
    config = json.loads((copy / "config.json").read_text())
    config["text_config"] |= change
    (copy / "config.json").write_text(json.dumps(config))
    assert cause in refusal("caption", "--model", copy, pictures(colours)[0])


def test_adapters_refuse_a_base_that_has_changed(tuned, base, colours, refusal):
    file = base / "model.safetensors"
    original = file.read_bytes()
    try:
        file.write_bytes(original[:-2] + b"\0\0")
        assert "have changed since" in refusal("caption", "--model", tuned, pictures(colours)[0])
    finally:
        file.write_bytes(original)


def test_flags_that_do_not_fit_are_refused(base, tuned, finetuned, colours, tmp_path, refusal):
    train = "finetune", "--data", colours, "--out", tmp_path
    assert "--layers does nothing" in refusal(*train, "--decoder", base, "--layers", "3TF")
    assert "--prompt does nothing" in refusal(*train, "--from-scratch", "--prompt", "Say.")
    assert "--grid can't be 5" in refusal(*train, "--decoder", base, "--grid", 5)
    assert "Give it as --decoder" in refusal(*train, "--init", base)
    assert "pretrained already" in refusal("pretrain", "--decoder", base)
    assert "--prompt needs" in refusal("evaluate", "--model", finetuned, "--prompt", "Say.")
    assert "is for a vision-language" in refusal(
        "export", finetuned, "--format", "transformers", "--out", tmp_path
    )
    drawing = "--attention", tmp_path / "page.html", pictures(colours)[0]
    assert "no attention to draw" in refusal("caption", "--model", tuned, *drawing)
