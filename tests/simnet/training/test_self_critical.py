"""Self-critical training: its gradient against the exact one, and its place after fine-tuning."""

import json
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from data_tools.metrics.rewards import Rewards
from data_tools.text.vocabulary import END, SPECIAL_WORDS, START, TextConfig, Vocabulary
from simnet.config.model import DropoutConfig, ModelConfig
from simnet.decoding.protocol import allowed
from simnet.models.tokenizers import WordTokenizer
from simnet.models.weights import weights_of, with_weights
from simnet.objectives.captioning import CaptionNetwork
from simnet.objectives.self_critical import SelfCritical
from simnet.training import loop
from tests.simnet.models import plain
from tests.simnet.models.random_decoders import random_batch, random_decoder
from tests.toy import TINY

VOCABULARY = Vocabulary((*SPECIAL_WORDS, "x", "y"))
REFERENCES = [[["x", "y"]], [["y"]], [["y", "y", "y"]]]


@pytest.mark.slow
def test_the_mean_gradient_is_that_of_the_expected_reward():
    config = ModelConfig("ST", 4, conditioning="pre-inject+merge")
    tower, image = random_decoder(config, words=len(VOCABULARY)), random_batch(1)[0]
    # Every outcome at a limit of two words. A third word stands for an unfinished caption.
    outcomes = [words for count in (1, 2, 3) for words in product("xy", repeat=count)]
    targets = VOCABULARY.encode(outcomes, 3)[:, :3]
    rewards = Rewards(REFERENCES)(
        [0] * 14, [w[:2] for w in outcomes], [len(w) < 3 for w in outcomes]
    )

    tokenizer = WordTokenizer(text := TextConfig(max_length=2), VOCABULARY)

    def exact(weights):
        logits = plain.read(config, weights, np.tile(image, (14, 1)), targets)[1]
        odds = jnp.stack(
            [
                jax.nn.softmax(allowed(logits[:, n], np.full(14, n > 0), tokenizer.special))
                for n in range(3)
            ],
            axis=1,
        )
        chosen = jnp.take_along_axis(odds, np.maximum(targets, END)[:, :, None], 2)[:, :, 0]
        return -jnp.where(targets < 0, 1, chosen).prod(axis=1) @ rewards

    objective, rows = SelfCritical(REFERENCES, tokenizer, text, DropoutConfig(0, 0, 0)), 4000
    batch = {"images": np.tile(image, (rows, 1)), "numbers": np.zeros(rows, np.int32)}
    batch["numbers"][::10], batch["seeds"] = -1, jnp.arange(rows, dtype=jnp.uint32)

    def sampled(weights):
        return jnp.divide(
            *objective.loss(CaptionNetwork(with_weights(tower, weights), START), batch, None)
        )

    results = (jax.jit(jax.value_and_grad(each))(weights_of(tower)) for each in (sampled, exact))
    ours, theirs = (
        np.concatenate([np.ravel(a) for a in jax.tree.leaves(each)]) for each in results
    )
    assert ours[0] == pytest.approx(theirs[0], rel=0.05)
    assert np.linalg.norm((ours - theirs)[1:]) < 0.08 * np.linalg.norm(theirs[1:])


@pytest.mark.slow
def test_the_last_stage_raises_the_reward_and_goes_on_after_a_stop(
    toy, simnet, monkeypatch, tmp_path
):
    command = "finetune", "--from-scratch", *toy, *TINY, "--epochs", 8, "--self-critical-epochs", 4
    command += "--self-critical-rate", 0.02, "--out"
    assert simnet(*command, tmp_path / "whole")[0] == 0
    losses = [json.loads(line)["loss"] for line in (tmp_path / "whole/metrics.jsonl").open()]
    assert losses[7] > 0 > losses[8] > losses[11]

    def stop(message):
        if message.startswith(("Epoch 8:", "Epoch 10:")):
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "say", stop)
    assert [simnet(*command, tmp_path / "stopped")[0] for _ in range(3)] == [130, 130, 0]
    for name in ("model.safetensors", "metrics.jsonl"):
        assert (tmp_path / "stopped" / name).read_bytes() == (
            tmp_path / "whole" / name
        ).read_bytes()
