"""`pretrain --objective embedding`, the decoder that reads its neighbours, and `similar`."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

from data_tools.datasets import DataSource, load_dataset
from data_tools.datasets.scenes import write_scenes
from data_tools.features.files import FeatureFile
from data_tools.text.batching import capacity_of
from data_tools.text.vocabulary import START
from simnet import Captioner, Decoding, InputError, SimilarityModel, api
from simnet.config.commands import FinetuneConfig
from simnet.config.model import ModelConfig
from simnet.decoding.sampling import log_likelihood
from simnet.models.decoder import LayeredDecoder
from simnet.models.kernels.packing import pack
from simnet.models.weights import weights_of, with_weights
from simnet.objectives.captioning import cross_entropy
from simnet.saved.model_files import read_weights
from simnet.saved.recorded import configure
from tests.simnet.models import plain
from tests.simnet.models.random_decoders import FEATURES, WORDS, random_batch, randomised
from tests.toy import ANIMALS, COLOURS, write_toy

ROOT = Path(__file__).parents[3]
RECIPE = {"hidden_size": 32, "batch_size": 42, "learning_rate": 0.02, "epochs": 8}
PLAIN = {"guidance": 0, "consensus": 0, "beam_size": 3}


@pytest.fixture(scope="module")
def embedding(toy, tmp_path_factory):
    out = tmp_path_factory.mktemp("embedding")
    api.pretrain(objective="embedding", data=toy[1], features=toy[3], out=out)
    return out


@pytest.fixture(scope="module")
def captioner(embedding, tmp_path_factory):
    out = tmp_path_factory.mktemp("captioner")
    api.finetune(init=embedding, **RECIPE, index="learned", out=out)
    return out


def share_right(model, toy, **decoding):
    features = FeatureFile(toy[3]).read().values[72:]
    written = Captioner.load(model).caption_features(features, Decoding(**decoding))
    wanted = (f"{COLOURS[n % 3]} {ANIMALS[n % 4]}" for n in range(72, 96))
    return np.mean([words in best.text for words, (best,) in zip(wanted, written, strict=True)])


def test_the_embedding_predicts_psi_and_its_shuffled_control_does_not(embedding, simnet, tmp_path):
    result = json.loads((embedding / "run.json").read_text())["result"]
    control = api.pretrain(config=embedding / "config.toml", shuffle_targets=True, out=tmp_path)
    assert result["errors"]["network"]["all"] < 0.9 * control["errors"]["network"]["all"]
    assert result["nearest"]["network"] > 1.5 * result["nearest"]["mean"]
    output = simnet("pretrain", "--config", embedding / "config.toml", "--out", embedding)[1]
    assert "five nearest" in output


@pytest.mark.slow
def test_finetune_can_keep_the_index_of_pretraining_as_it_is(embedding, captioner, toy, tmp_path):
    index = read_weights(embedding)
    np.testing.assert_equal({name: read_weights(captioner)[name] for name in index}, index)
    for file in captioner.glob("model.*"):
        shutil.copy(file, tmp_path)
    assert min(share_right(tmp_path, toy), share_right(tmp_path, toy, **PLAIN)) > 0.9


def test_held_out_captions_change_nothing_in_the_index(embedding, toy, tmp_path):
    header, *rows = toy[1].read_text().splitlines()
    changed = [row if ",train," in row else row.rpartition(",")[0] + ",the fox fox" for row in rows]
    (tmp_path / "captions.csv").write_text("\n".join([header, *changed]))
    api.pretrain(
        config=embedding / "config.toml", data=tmp_path / "captions.csv", out=tmp_path / "out"
    )
    np.testing.assert_equal(read_weights(tmp_path / "out"), read_weights(embedding))


def test_word_vectors_pass_on_to_the_decoder_that_finetune_builds(embedding, tmp_path):
    (vectors := tmp_path / "glove.txt").write_text("fox 0.1 0.2")
    api.pretrain(config=embedding / "config.toml", word_vectors=vectors, out=tmp_path)
    config = configure(FinetuneConfig, {"init": tmp_path})
    assert (config.words.word_vectors, config.model.embedding_size) == (vectors, 2)


def test_another_index_is_refused(embedding, tmp_path):
    with pytest.raises(InputError, match="--guidance 0 --consensus 0"):
        api.finetune(init=embedding, index="cos", out=tmp_path)


@pytest.mark.slow
def test_it_goes_on_with_new_words_and_self_critical_training(captioner, tmp_path):
    # All four are new, since on so few images the start is kept unless the gain is clear.
    animals = "yak", "elk", "owl", "ant"
    _, data, _, features = write_toy(tmp_path, 120, animals=animals)
    flags = {
        "epochs": 30,  # to convergence: with half as many, the outcome depends on rounding
        "data": data,
        "features": features,
        "extend_vocabulary": True,
        "self_critical_epochs": 1,
    }
    result = api.finetune(init=captioner, **RECIPE | flags, **PLAIN, out=tmp_path / "out")
    assert result["adapted"]
    written = api.evaluate(model=tmp_path / "out", per_image=True)["per_image"]
    named = [set(row["caption"].split()) & set(animals) for row in written]
    assert named == [{animals[number % 4]} for number in range(90, 120)]


def test_the_word_prior_is_added_to_the_logits_stepwise_and_teacher_forced():
    config = ModelConfig("ST+MO", 6, conditioning="pre-inject+merge")
    decoder = randomised(
        lambda: LayeredDecoder(config, FEATURES, WORDS, nnx.Rngs(0), "float32", True)
    )
    features, targets = random_batch(13)
    prior, room = np.random.default_rng(0).normal(size=(13, WORDS)), capacity_of(targets[None])

    @jax.jit
    def both(decoder, inputs, targets):
        packing, started = pack(targets, room), decoder.start(inputs)
        losses = cross_entropy(decoder.teacher_force(*started, packing)[1], packing.targets)
        return -log_likelihood(decoder, *started, targets, START).sum(), losses @ packing.real

    inputs, weights = np.hstack([features, prior]), weights_of(decoder)
    np.testing.assert_allclose(*both(decoder, inputs, targets), rtol=1e-5)
    fixed = with_weights(decoder, {"prior_gate": np.zeros(7, "f4")})  # softplus(0) is log 2
    logits = plain.read(config, weights, features, targets)[1] + np.log(2) * prior[:, None]
    chosen = np.take_along_axis(
        np.asarray(jax.nn.log_softmax(logits)), targets.clip(0)[:, :, None], 2
    )[..., 0]
    assert float(both(fixed, inputs, targets)[0]) == pytest.approx(
        -chosen[targets >= 0].sum(), rel=1e-4
    )


@pytest.mark.parametrize(
    "name", ["learned-memory-1", "distilled-memory-1", "captioner-1", "pretrained-1"]
)
def test_every_kind_of_stored_model_embeds(name, capsys):
    features = FeatureFile(ROOT / "tests/formats/toy/features.npz").read().values
    vectors = SimilarityModel.load(ROOT / "tests/formats" / name).embed_features(features)
    products = vectors @ vectors.T - 1e9 * np.eye(len(vectors))
    assert np.mean(products.argmax(axis=1) % 12 == np.arange(len(vectors)) % 12) > 0.8
    assert ("by looks alone" in capsys.readouterr().err) == ("memory" not in name)


def test_similar_ranks_photographs_without_captions(simnet, simnet_json, tmp_path):
    scenes = write_scenes(tmp_path / "scenes", 80)
    plugin = "--plugin", ROOT / "docs/examples/colour_histogram.py"
    data = "--data", scenes, "--encoder", "histogram", "--objective", "embedding"
    simnet_json("pretrain", *plugin, *data, "--out", tmp_path / "model")
    colours = {
        str(e.path): e.captions[0].split()[1] for e in load_dataset(DataSource(scenes)).examples
    }
    query = max(colours)
    command = (
        "similar",
        query,
        "--among",
        scenes,
        "--model",
        tmp_path / "model",
        *plugin,
        "--top",
        4,
    )
    rows = simnet_json(*command)
    assert [colours[row["image"]] for row in rows] == [colours[query]] * 4
    assert query not in [row["image"] for row in rows]

    model = SimilarityModel.load(tmp_path / "model")
    expected = model.similarity(query, [row["image"] for row in rows])
    assert [row["similarity"] for row in rows] == pytest.approx(
        sorted(expected, reverse=True), abs=1e-4
    )
    assert model.similarity(rows[0]["image"], query) == pytest.approx(expected[0], abs=1e-4)

    (scenes / "cut.png").write_bytes(b"no picture")
    status, output, messages = simnet(*command)
    assert (status, len(output.splitlines())) == (2, 4)
    assert "cut.png" in messages
