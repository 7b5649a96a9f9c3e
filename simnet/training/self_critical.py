"""Self-critical training (Rennie et al., 2017), with the other samples as the baseline.

The decoder draws several captions for each image. Those that score above the rest become likelier.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from data_tools.metrics.rewards import Rewards
from data_tools.text.batching import NO_ITEM, Capacity, make_batches
from data_tools.text.vocabulary import END, NO_WORD, Vocabulary
from simnet.config.decoding import Decoding
from simnet.config.model import DropoutConfig
from simnet.decoding.protocol import allowed
from simnet.decoding.sampling import sample
from simnet.models.dropout import Dropout
from simnet.models.kernels.packing import pack
from simnet.training.objectives import CaptionNetwork, cross_entropy
from simnet.training.trainer import Batch, Batches

SAMPLES = 5
_SAMPLING = Decoding(sample=True, n_best=SAMPLES)


class SelfCritical:
    def __init__(
        self,
        references: Sequence[Sequence[Sequence[str]]],
        vocabulary: Vocabulary,
        max_length: int,
        dropout: DropoutConfig,
    ) -> None:
        self._rewards, self._images = Rewards(references), len(references)
        self._vocabulary, self._max_length, self._dropout = vocabulary, max_length, dropout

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
        keys, steps = jax.vmap(jax.random.key)(batch["seeds"]), self._max_length + 1
        started = decoder.start(images, dropout, steps=steps + 1)
        fixed, context, state = jax.lax.stop_gradient((decoder, *started))
        # The last step is END, or the word with which a caption overran the length limit.
        drawn = sample(fixed.for_search(), context, state, keys, steps, _SAMPLING).words
        shape = jax.ShapeDtypeStruct(drawn.shape[:2], jnp.float32)
        rewards = jax.pure_callback(self._score, shape, batch["numbers"], drawn)
        others = (rewards.sum(axis=1, keepdims=True) - rewards) / (SAMPLES - 1)
        advantages = jnp.where(real[:, None], rewards - others, 0).reshape(-1)

        targets = _as_targets(drawn)
        packing = pack(targets, Capacity(targets.size, min(targets.size, len(self._vocabulary))))
        _, logits = decoder.teacher_force(*decoder.start(images, dropout), packing)
        losses = cross_entropy(allowed(logits, packing.step[:, None]), packing.targets)
        policy = (jnp.where(packing.real, losses, 0) * advantages[packing.row]).sum()
        value = -jnp.where(real[:, None], rewards, 0).sum()
        return value + policy - jax.lax.stop_gradient(policy), SAMPLES * real.sum(dtype=jnp.float32)

    def _score(self, numbers: Array, drawn: Array) -> np.ndarray:
        rows = np.asarray(drawn).reshape(-1, drawn.shape[2])
        images = np.asarray(numbers).clip(0).repeat(SAMPLES).tolist()
        captions = list(map(self._vocabulary.decode, rows[:, :-1].tolist()))
        rewards = self._rewards(images, captions, (rows[:, -1] == END).tolist())
        return rewards.astype(np.float32).reshape(-1, SAMPLES)


def _as_targets(drawn: Int[Array, "images samples steps"]) -> Int[Array, "captions steps"]:
    words = drawn.reshape(-1, drawn.shape[2])
    return jnp.where(jnp.cumsum(words == END, axis=1) > 1, NO_WORD, words)
