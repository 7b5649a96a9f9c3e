"""The sampled softmax, beside the whole one."""

import json

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import logsumexp

from data_tools.text.batching import Capacity
from simnet.config.model import ModelConfig
from simnet.models.base import Forcing
from simnet.models.decoder import LayeredDecoder
from simnet.models.kernels.shortlist import Shortlist
from tests.toy import TINY, write_toy

WORDS, TURNS = 1301, 6


@pytest.mark.parametrize("tied", [False, True])
def test_over_all_turns_its_normaliser_is_the_whole_one(tied):
    generator = np.random.default_rng(0)
    config = ModelConfig(hidden_size=8, tie_weights=tied)
    decoder = LayeredDecoder(config, 4, WORDS, nnx.Rngs(0), has_word_prior=not tied)
    decoder.words.bias[...] += generator.normal(size=WORDS).astype("f4")
    images = generator.normal(size=(2, 4 + WORDS * (not tied))).astype("f4")
    targets = jax.numpy.array([[3, 255, 256, 0], [WORDS - 1, 700, 700, 0]])

    @jax.jit
    def read(decoder, shortlist):
        return decoder.read(images, Forcing(targets, 1, Capacity(8, 8), shortlist=shortlist))

    whole, ranked = read(decoder, None), generator.permutation(WORDS)
    turns = [read(decoder, Shortlist.draw(ranked, np.int32(step))) for step in range(TURNS)]
    assert turns[0].logits.shape[1] < WORDS / 2
    found = logsumexp(np.hstack([each.logits for each in turns]), axis=1) - np.log(TURNS)
    np.testing.assert_allclose(found, logsumexp(whole.logits, axis=1), atol=1e-5)
    own = (each.logits[np.arange(8), each.targets] for each in (turns[1], whole))
    np.testing.assert_allclose(*own, atol=1e-5)


@pytest.mark.slow
def test_a_run_learns_with_it(tmp_path, simnet_json):
    toy = write_toy(tmp_path)
    rare = (" ".join(f"w{line}x{n}" for n in range(12)) for line in range(90))
    with toy[1].open("a") as file:
        file.writelines(f"{n % 48:03}.jpg,train,{line}\n" for n, line in enumerate(rare))
    command = "finetune", "--from-scratch", *toy, *TINY, "--epochs", 25
    for flag in (flags := ("--sampled-softmax", "--no-sampled-softmax")):
        simnet_json(*command, flag, "--out", tmp_path / flag)
    rows = ((tmp_path / flag / "metrics.jsonl").read_text().splitlines()[-1] for flag in flags)
    sampled, whole = (json.loads(row)["val_loss"] for row in rows)
    assert sampled != whole
    assert sampled == pytest.approx(whole, abs=0.15)
