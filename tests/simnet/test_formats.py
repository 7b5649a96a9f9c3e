"""Every stored format: its committed sample opens whole, and a damaged or newer one is named."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_tools.errors import InputError
from data_tools.features.files import FeatureFile
from data_tools.io.tensor_files import read_tensors, write_tensors
from data_tools.quadruples.files import read_quadruples
from simnet import Captioner
from simnet.config.commands import FinetuneConfig, PretrainConfig
from simnet.parts.model import CAPTIONER, PRETRAINED
from simnet.saved.models import read_model
from simnet.saved.recorded import configure
from simnet.saved.runs import read_run

SAMPLES = Path(__file__).parents[1] / "formats"
DATA = "--data", SAMPLES / "toy/captions.csv", "--features", SAMPLES / "toy/features.npz"
# The flags that made the samples. Every one that was left at its default must keep its meaning.
RECIPE = (
    "--hidden-size",
    8,
    "--batch-size",
    12,
    "--learning-rate",
    0.05,
    "--dropout",
    0,
    "--feature-dropout",
    0,
    "--epochs",
    30,
)

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.mark.parametrize("name", ["captioner-1", "captioner-2", "captioner-3"])
def test_a_stored_captioner_writes_the_captions_that_it_wrote(name):
    features = FeatureFile(DATA[3])
    captioner = Captioner.load(SAMPLES / name, precision="float32")
    found = dict(
        zip(features.names, captioner.caption_features(features.read().values), strict=True)
    )
    samples = read_run(SAMPLES / name)["result"]["samples"]
    assert len({sample["caption"] for sample in samples}) > 3
    assert all(found[sample["image"]][0].text == sample["caption"] for sample in samples)


@pytest.mark.parametrize(
    "name",
    ["learned-memory-1", "distilled-memory-1", "topics-2", "export-3", "judge-3", "checked-3"],
)
def test_a_model_with_an_index_gives_the_captions_that_it_gave(name):
    model, features = SAMPLES / name, FeatureFile(DATA[3])
    samples = json.loads((model / "samples.json").read_text())
    rows = features.read([sample["image"] for sample in samples]).values
    found = Captioner.load(model, precision="float32").caption_features(rows)
    assert [best.text for (best,) in found] == [sample["caption"] for sample in samples]
    for (best,), sample in zip(found, samples, strict=True):
        assert "confidence" not in sample or best.confidence == pytest.approx(
            sample["confidence"], abs=1e-3
        )


def test_an_ablation_of_version_1_keeps_its_rows(simnet, tmp_path):
    out = shutil.copytree(SAMPLES / "ablation-1", tmp_path / "out")
    grid = "--layers", "ST", "--seeds", 2, "--pretraining", "off", "--epochs", 4
    assert simnet("ablate", *DATA, *RECIPE, *grid, "--out", out)[0] == 0
    assert not (out / "runs").exists()
    assert (out / "table.md").read_text() == (SAMPLES / "ablation-1/table.md").read_text()


def test_an_ablation_of_version_1_refuses_new_word_vectors_where_its_runs_are_left(
    refusal, tmp_path
):
    out = shutil.copytree(SAMPLES / "ablation-1", tmp_path / "out")
    shutil.copytree(SAMPLES / "captioner-1", out / "runs/ST_scratch/seed-0/finetune")
    (tmp_path / "vectors.txt").write_text("fox" + " 1" * 8)
    grid = "--layers", "ST", "--seeds", 3, "--pretraining", "off", "--epochs", 4, "--out", out
    message = refusal("ablate", *DATA, *RECIPE, *grid, "--word-vectors", tmp_path / "vectors.txt")
    assert "the word vectors: fingerprint none there" in message


def test_an_ablation_and_an_embedding_of_version_2_are_reused(simnet, tmp_path):
    for name, command, message in [
        ("ablation-2", "ablate", "nothing to do"),
        ("embedding-2", "pretrain", "finished already"),
    ]:
        out = shutil.copytree(SAMPLES / name, tmp_path / name)
        status, _, messages = simnet(
            command, "--config", SAMPLES / name / "config.toml", "--out", out
        )
        assert (status, message in messages) == (0, True)
    assert (tmp_path / "ablation-2/table.md").read_text() == (
        SAMPLES / "ablation-2/table.md"
    ).read_text()


def test_a_run_of_a_retired_preset_can_be_repeated_and_keeps_its_encoder(tmp_path):
    text = (SAMPLES / "embedding-2/config.toml").read_text()
    (tmp_path / "whole.toml").write_text(text.replace('preset = "simnet"', 'preset = "best"'))
    config = configure(PretrainConfig, {"config": tmp_path / "whole.toml", "features": None})
    assert (config.preset, config.objective) == ("simnet", "embedding")
    assert config.extraction.encoder is None  # which still means vgg16
    (tmp_path / "typed.toml").write_text('preset = "best"')
    with pytest.raises(InputError, match="--preset must be one of"):
        configure(PretrainConfig, {"config": tmp_path / "typed.toml"})


def test_a_pretrained_tower_and_quadruples_of_version_1_open():
    saved = read_model(SAMPLES / "pretrained-1", PRETRAINED)
    assert saved.decoder("float32").embedding.shape == (len(saved.tokenizer.vocabulary), 8)
    quadruples = read_quadruples(SAMPLES / "pretrained-1/quadruples.npz")
    assert read_run(SAMPLES / "pretrained-1")["settings"]["objective"] == "paper"
    assert configure(FinetuneConfig, {"init": SAMPLES / "pretrained-1"}).preset == "paper"
    result = read_run(SAMPLES / "pretrained-1")["result"]
    assert quadruples.psi.shape == (result["training_pairs"] + result["validation_pairs"], 7)


def test_a_stopped_run_of_version_1_goes_on(simnet, tmp_path):
    out = shutil.copytree(SAMPLES / "stopped-run-1", tmp_path / "run")
    flags = "--from-scratch", *DATA, *RECIPE, "--precision", "float32", "--json", "--out", out
    status, output, messages = simnet("finetune", *flags)
    assert status == 0
    assert "Going on from step" in messages
    assert json.loads(output)["samples"] == read_run(SAMPLES / "captioner-1")["result"]["samples"]
    ends = (
        (each / "metrics.jsonl").read_text().splitlines()[-1]
        for each in (out, SAMPLES / "captioner-1")
    )
    resumed, unbroken = (json.loads(line)["loss"] for line in ends)
    assert resumed == pytest.approx(unbroken, rel=1e-4)


def test_a_stopped_run_of_version_2_keeps_its_epochs_and_its_curve(simnet, tmp_path):
    out = shutil.copytree(sample := SAMPLES / "stopped-run-2", tmp_path / "run")
    flags = "--from-scratch", *DATA, *RECIPE, "--patience", 20, "--precision", "float32"
    status, _, messages = simnet("finetune", *flags, "--out", out)
    assert (status, "Going on from step" in messages) == (0, True)
    for name in ("metrics.jsonl", "steps.jsonl"):
        before, after = ((each / name).read_text() for each in (sample, out))
        assert (after.startswith(before), len(after) > len(before)) == (True, True)


def test_a_stopped_run_of_version_3_goes_on_from_its_own_folder(simnet_json, tmp_path):
    out = shutil.copytree(SAMPLES / "stopped-run-3", tmp_path / "run")
    simnet_json("finetune", *DATA, "--init", "/gone/pretrained", *RECIPE[2:], "--out", out)
    resumed, unbroken = (read_model(each).weights for each in (out, SAMPLES / "captioner-3"))
    assert resumed["embedding"] == pytest.approx(unbroken["embedding"], abs=1e-2)


MARKED = "--data", SAMPLES / "toy/marked.csv", *DATA[2:], "--precision", "float32"


def test_a_stopped_run_of_version_1_keeps_its_marks_splits_and_tokens(
    simnet, simnet_json, tmp_path
):
    """The figures are those of the release that began the run, had it not been stopped."""
    out = shutil.copytree(SAMPLES / "stopped-marked-run-1", tmp_path / "run")
    status, output, messages = simnet(
        "finetune", "--from-scratch", *MARKED, *RECIPE, "--json", "--out", out
    )
    assert (status, "Going on from step" in messages, "--no-literal" in messages) == (0, True, True)
    assert json.loads(output)["samples"][0]["caption"] == "c c c est a a green dog à 3 $"
    scores = simnet_json("evaluate", "--model", out, *MARKED)
    assert (scores["images"], scores["seen_in_training"]) == (5, 0)
    assert (scores["CIDEr"], scores["perplexity"]) == pytest.approx((2.0608, 1.5505), rel=1e-3)


def test_a_model_of_version_1_keeps_its_tokenizer_and_a_run_from_it_gets_todays():
    folder = SAMPLES / "stopped-marked-run-1"
    assert read_model(folder).text.tokenize("c'est 3 €") == ["c", "est", "3", "$"]
    assert configure(FinetuneConfig, {"init": folder}).text.tokenize("c'est 3 €") == [
        "c'est",
        "3",
        "€",
    ]


def test_a_new_run_on_that_data_learns_its_captions_as_they_are_meant(simnet_json, tmp_path):
    result = simnet_json("finetune", "--from-scratch", *MARKED, *RECIPE, "--out", tmp_path)
    assert all(re.fullmatch(r"c'est a \w+ \w+ à 3 €", s["caption"]) for s in result["samples"])
    assert read_model(tmp_path, CAPTIONER).text.tokenizer_version == 2


def test_a_run_records_what_it_was_made_from(finetuned):
    record = read_run(finetuned)
    assert (record["settings"]["seed"], record["settings"]["hidden_size"]) == (0, 32)
    assert {"python", "jax", "flax", "numpy"} <= record["versions"].keys()
    assert all(record["inputs"][name] for name in ("data", "features", "starting model"))


@pytest.mark.parametrize("name", ["model.json", "run.json", "model.safetensors"])
def test_a_newer_version_says_to_upgrade(name, refusal, tmp_path):
    model = shutil.copytree(SAMPLES / "captioner-1", tmp_path / "model")
    if name.endswith("json"):
        (model / name).write_text(json.dumps({"format_version": 99}))
    else:
        write_tensors(model / name, {}, version=99)
    message = refusal("evaluate", "--model", model)
    assert name in message
    assert "Upgrade SimNet" in message


def test_newer_quadruples_say_to_upgrade(tmp_path):
    np.savez(tmp_path / "new.npz", format_version=2)
    with pytest.raises(InputError, match="Upgrade SimNet"):
        read_quadruples(tmp_path / "new.npz")


def test_transposed_and_scalar_arrays_are_stored_as_they_are(tmp_path):
    tensors = {"turned": np.arange(6.0).reshape(2, 3).T, "scalar": np.float32(2)}
    write_tensors(tmp_path / "file", tensors, 1, {"a": [1]})
    np.testing.assert_equal(read_tensors(tmp_path / "file", 1), (tensors, {"a": [1]}))


@settings(max_examples=150)
@given(st.data())
def test_damaged_weights_are_named_or_unchanged(scratch, data):
    whole = SAMPLES / "captioner-1/model.safetensors"
    content = whole.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    stop = data.draw(st.sampled_from([start, start + 1, start + 4, len(content)]))
    (scratch / "bad").write_bytes(
        content[:start] + data.draw(st.binary(max_size=4)) + content[stop:]
    )
    try:
        np.testing.assert_equal(read_tensors(scratch / "bad", 1), read_tensors(whole, 1))
    except InputError as error:
        assert str(error).startswith(str(scratch / "bad"))  # noqa: PT017


@settings(max_examples=200)
@given(st.sampled_from(["model.json", "run.json"]), st.data())
def test_any_value_in_a_models_json_gives_a_model_or_our_error(scratch, name, data):
    model = shutil.copytree(SAMPLES / "captioner-1", scratch / "model", dirs_exist_ok=True)
    document = part = json.loads((model / name).read_text())
    key = data.draw(st.sampled_from(sorted(part)))
    if isinstance(part[key], dict) and data.draw(st.booleans()):
        part = part[key]
        key = data.draw(st.sampled_from(sorted(part)))
    part[key] = data.draw(json_values)
    (model / name).write_text(json.dumps(document))
    try:
        config = configure(FinetuneConfig, {"init": model})
        assert read_model(model, CAPTIONER).decoder("float32").config == config.model
    except InputError as error:
        assert str(model) in str(error)  # noqa: PT017


def test_a_pickle_is_never_run(tmp_path):
    marker = tmp_path / "ran"
    model = shutil.copytree(SAMPLES / "captioner-1", tmp_path / "model")
    (model / "model.safetensors").write_bytes(f"cos\nmkdir\n(V{marker}\ntR.".encode())
    with pytest.raises(InputError, match=r"model\.safetensors is damaged"):
        Captioner.load(model)
    assert not marker.exists()
