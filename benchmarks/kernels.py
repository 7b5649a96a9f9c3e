"""The time of a step's gradient when a plain form replaces our tuned arithmetic.

The two forms take turns. On a CPU their CPU times are compared, and otherwise their wall times.

python -m benchmarks.kernels
"""

import time
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from flax import nnx

from benchmarks.measures import describe, machine
from data_tools.text.batching import capacity_of
from data_tools.text.vocabulary import END, NO_WORD, START
from simnet.config.model import DropoutConfig, ModelConfig
from simnet.models import layers
from simnet.models.decoder import LayeredDecoder
from simnet.models.kernels import linear
from simnet.models.weights import weights_of
from simnet.objectives import captioning
from simnet.runtime import Precision
from tests.simnet.models import plain

BATCH, FEATURES, WORDS, STEPS = 128, 2048, 2500, 17


def scanned(cell, precision, kernel, projected, source, initial, packed):
    def step(state, inputs):
        gates = cell.combine(inputs, linear.matmul(state[0], kernel, precision))
        state = cell.update(gates, state)
        return state, state[0]

    _, outputs = jax.lax.scan(step, initial, packed.padded(projected[source]))
    return outputs[packed.step, packed.row]


def made_up_batch():
    random = np.random.default_rng(0)
    lengths = (random.poisson(8, (BATCH, 1)) + 3).clip(max=STEPS - 1)
    zipf = 1 / np.arange(1, WORDS - 2)
    words = random.choice(WORDS - 3, (BATCH, STEPS), p=zipf / zipf.sum())
    place = np.arange(STEPS)
    targets = np.select([place < lengths, place == lengths], [words + 3, END], NO_WORD)
    images, seeds = random.random((BATCH, FEATURES), "f4"), np.arange(BATCH, dtype=np.uint32)
    return {"images": images, "targets": targets.astype(np.int32), "seeds": seeds}


def compiled(loss, weights, batch, replacing=nullcontext):
    jax.clear_caches()
    with replacing():
        step = jax.jit(jax.grad(loss)).lower(weights, batch).compile()
    return lambda: [jax.block_until_ready(step(weights, batch)) for _ in range(2)]


def seconds(work) -> float:
    clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
    start = clock()
    work()
    return clock() - start


def main(precision: Precision = "float32", turns: int = 25) -> None:
    print(f"{machine()}, {jax.devices()[0].device_kind}, {precision}, on a made-up batch.\n")
    print("| Without | Times as long (range) |\n|---|---|")
    config, batch = ModelConfig("ST", hidden_size=512), made_up_batch()
    decoder = LayeredDecoder(config, FEATURES, WORDS, nnx.Rngs(0), precision)
    capacity, batch = capacity_of(batch["targets"][None]), jax.device_put(batch)
    rates, network = DropoutConfig(0, 0, 0), captioning.CaptionNetwork(decoder, START)

    def ours(network, batch):
        return captioning.caption_loss("cross-entropy", rates, 0, network, batch, capacity)[0]

    def padded(weights, batch):
        return jnp.sum(plain.losses(config, weights, batch["images"], batch["targets"]))

    tuned = compiled(ours, network, batch)
    scanning = partial(patch.object, layers, "recur", scanned)
    others = {"our recurrence": compiled(ours, network, batch, scanning)}
    if precision == "float32":
        others["any tuning: plain JAX"] = compiled(
            padded, jax.device_put(weights_of(decoder)), batch
        )
    for name, other in others.items():
        ratios = [seconds(other) / seconds(tuned) for _ in range(turns)]
        print(f"| {name} | {describe(ratios, 2)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
