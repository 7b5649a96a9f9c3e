"""Self-critical training (Rennie et al., 2017), with the other samples as the baseline.

The decoder draws several captions for each image. Those that score above the rest become likelier.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from data_tools.metrics.rewards import Rewards
from data_tools.text.batching import NO_ITEM, Capacity, make_batches
from data_tools.text.vocabulary import NO_WORD, TextConfig
from simnet.config.commands import FinetuneConfig
from simnet.config.decoding import Decoding
from simnet.config.model import DropoutConfig
from simnet.decoding.protocol import allowed
from simnet.decoding.sampling import sample
from simnet.models.base import Forcing
from simnet.models.dropout import Dropout
from simnet.models.tokenizers import Tokenizer
from simnet.objectives.captioning import CaptionNetwork, cross_entropy, dropout_rates
from simnet.parts.model import Model
from simnet.training.data import TrainingData
from simnet.training.loop import Stage
from simnet.training.trainer import Batch, Batches, Task

SAMPLES = 5
_SAMPLING = Decoding(sample=True, n_best=SAMPLES)


def self_critical_stages(
    config: FinetuneConfig, data: TrainingData, model: Model, task: Task[CaptionNetwork]
) -> list[Stage]:
    """The stage that follows `task`, if the run has one."""
    if not config.self_critical_epochs:
        return []
    references = data.training_set.captions.words
    objective = SelfCritical(references, model.tokenizer, model.text, dropout_rates(config, model))
    batches = partial(objective.batches, config.training.batch_size)
    task = replace(task, batches=batches, loss=objective.loss, layout=lambda batches: None)
    rate, epochs = config.self_critical_rate, config.self_critical_epochs
    return [(task, replace(config.training, learning_rate=rate, epochs=epochs))]


class SelfCritical:
    def __init__(
        self,
        references: Sequence[Sequence[Sequence[str]]],
        tokenizer: Tokenizer,
        text: TextConfig,
        dropout: DropoutConfig,
    ) -> None:
        self._rewards, self._images = Rewards(references), len(references)
        self._tokenizer, self._text, self._dropout = tokenizer, text, dropout
        # The decoder must learn by itself where not to stop.
        self._special = tokenizer.special._replace(never_last=())

    def batches(self, batch_size: int, generator: np.random.Generator) -> Batches:
        """Each image once. `batch_size` counts captions, as it does before this stage."""
        order = make_batches(np.ones(self._images, int), max(1, batch_size // SAMPLES), generator)
        return {"images": order, "numbers": order}

    def loss(
        self, network: CaptionNetwork, batch: Batch, layout: None
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Its value is minus the mean reward, and its gradient the policy's."""
        decoder, real = network.tower, batch["numbers"] != NO_ITEM
        # Only the features are dropped: the gradient must be that of the model that sampled.
        dropout = Dropout(self._dropout, batch["seeds"])
        images = network.features(batch["images"])
        keys, steps = jax.vmap(jax.random.key)(batch["seeds"]), self._tokenizer.max_length + 1
        started = decoder.start_in_training(images, dropout, steps + 1)
        fixed, context, state = jax.lax.stop_gradient((decoder, *started))
        # The last step is the end, or the word with which a caption overran the length limit.
        drawn = sample(
            fixed.for_search(), context, state, keys, self._special, steps, _SAMPLING
        ).ids
        shape = jax.ShapeDtypeStruct(drawn.shape[:2], jnp.float32)
        rewards = jax.pure_callback(self._score, shape, batch["numbers"], drawn)
        others = (rewards.sum(axis=1, keepdims=True) - rewards) / (SAMPLES - 1)
        advantages = jnp.where(real[:, None], rewards - others, 0).reshape(-1)

        targets = _as_targets(drawn, self._special.end)
        capacity = Capacity(targets.size, min(targets.size, self._tokenizer.size))
        read = decoder.read(images, Forcing(targets, self._special.start, capacity, dropout))
        losses = cross_entropy(allowed(read.logits, read.position > 0, self._special), read.targets)
        policy = (jnp.where(read.is_real, losses, 0) * advantages[read.caption]).sum()
        value = -jnp.where(real[:, None], rewards, 0).sum()
        return value + policy - jax.lax.stop_gradient(policy), SAMPLES * real.sum(dtype=jnp.float32)

    def _score(self, numbers: Array, drawn: Array) -> np.ndarray:
        rows = np.asarray(drawn).reshape(-1, drawn.shape[2])
        images = np.asarray(numbers).clip(0).repeat(SAMPLES).tolist()
        captions = [self._words(ids) for ids in rows[:, :-1].tolist()]
        rewards = self._rewards(images, captions, (rows[:, -1] == self._special.end).tolist())
        return rewards.astype(np.float32).reshape(-1, SAMPLES)

    def _words(self, ids: list[int]) -> list[str]:
        return self._text.tokenize(self._tokenizer.decode(self._tokenizer.until_end(ids)))


def _as_targets(
    drawn: Int[Array, "images samples steps"], end: int
) -> Int[Array, "captions steps"]:
    words = drawn.reshape(-1, drawn.shape[2])
    return jnp.where(jnp.cumsum(words == end, axis=1) > 1, NO_WORD, words)
