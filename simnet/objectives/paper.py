"""The paper's pretraining: a sigmoid MLP predicts ψ from cos and the two towers' vectors."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float

from data_tools.io.progress import warn
from simnet.config.commands import PretrainConfig
from simnet.config.model import HeadConfig
from simnet.models.decoder import Statistic
from simnet.models.kernels.linear import Linear
from simnet.models.weights import weights_of, with_weights
from simnet.objectives.protocol import Pairs, Pretraining
from simnet.objectives.towers import (
    HeadSpec,
    HeldOutPairs,
    PairBatch,
    SimilarityNetwork,
    TowerObjective,
)
from simnet.parts.model import Model, under
from simnet.training.data import TrainingData
from simnet.training.trainer import Metrics

_BASELINE_STEPS, _BASELINE_BATCH, _BASELINE_RATE = 2000, 256, 1e-2
_EXAMPLES = 4


class SimilarityHead(nnx.Module):
    """o1 = σ(Γ W1 + b1) and o2 = σ(o1 W2 + b2), with Γ = [cos, r_i, r_j].

    It starts at the training mean of ψ, and standardises cos by the training pairs.
    """

    def __init__(self, spec: HeadSpec, rngs: nnx.Rngs) -> None:
        width = spec.settings.head_size
        self.cos_mean = Statistic(jnp.float32(spec.cos.mean()))
        self.cos_deviation = Statistic(jnp.float32(max(spec.cos.std(), 1e-3)))
        self.hidden = Linear(1 + 2 * spec.width, width, "float32", rngs)
        self.output = Linear(width, spec.psi.shape[1], "float32", rngs)
        mean = spec.psi.mean(axis=0, dtype=np.float64).clip(1e-4, 1 - 1e-4)
        self.output.bias[...] = jnp.float32(np.log(mean / (1 - mean)))

    def __call__(
        self, cos: Float[Array, " pairs"], vectors: Float[Array, "pairs both_towers"]
    ) -> Float[Array, "pairs metrics"]:
        standard = (cos - self.cos_mean[...]) / self.cos_deviation[...]
        hidden = jax.nn.sigmoid(self.hidden(jnp.hstack([standard[:, None], vectors])))
        # Centring only shifts b2, and keeps Adam's first steps on W2 from moving every output.
        return jax.nn.sigmoid(self.output(hidden - 0.5))

    def predict(self, pairs: PairBatch) -> Float[Array, "pairs metrics"]:
        vectors = pairs.towers(pairs.images, pairs.captions)
        return self(pairs.cos, vectors.reshape(len(vectors), -1))

    def loss(self, pairs: PairBatch) -> Float[Array, " pairs"]:
        return jnp.square(self.predict(pairs) - pairs.psi).mean(axis=1)


class PaperObjective(TowerObjective):
    """Its validation error stands beside that of cos alone, and of the training mean."""

    def settings(self, config: PretrainConfig) -> HeadConfig:
        return config.head

    def build_head(self, spec: HeadSpec, rngs: nnx.Rngs) -> SimilarityHead:
        return SimilarityHead(spec, rngs)

    def validate(
        self, network: SimilarityNetwork, held_out: HeldOutPairs, config: PretrainConfig
    ) -> Metrics:
        return errors_in_psi(predict(network, held_out), held_out.pairs, config)

    def report(
        self,
        network: SimilarityNetwork,
        best_epoch: Metrics,
        training: Pairs,
        held_out: HeldOutPairs,
        run: Pretraining,
    ) -> dict[str, Any]:
        result = psi_report(predict(network, held_out), training, held_out.pairs, run)
        config, errors = run.config, result["errors"]
        if errors["network"]["all"] > errors["cos"]["all"] and not config.target.shuffle_targets:
            steps = math.ceil(len(training.cos) / config.training.batch_size)
            warn(
                f"after {config.training.epochs * steps:,} steps, the network predicts ψ worse "
                "than cos alone does. Fine-tuning works all the same, but don't expect a gain. "
                "The default --objective makes better use of ψ."
            )
        return result

    def scored_pairs(self, validation: Pairs) -> Pairs:
        return validation

    def predict(
        self, model: Model, data: TrainingData, pairs: Pairs, config: PretrainConfig
    ) -> Float[np.ndarray, "pairs metrics"]:
        """ψ, by the network that a finished run has left."""
        table, inputs = model.tokenizer.table(data.captions), data.decoder_inputs(model)
        held_out = HeldOutPairs(pairs, table, inputs)
        network = self.network(config, model, model.decoder("float32"), pairs, held_out)
        return predict(with_weights(network, under("head", model.parts["head"].arrays)), held_out)


def errors_in_psi(predicted: np.ndarray, pairs: Pairs, config: PretrainConfig) -> Metrics:
    errors = _errors(predicted, pairs, config)
    return {"val_loss": errors["all"], "val_error": errors["all"], "val_errors": errors}


def psi_report(
    predicted: np.ndarray, training: Pairs, validation: Pairs, run: Pretraining
) -> dict[str, Any]:
    """The errors of a network, of cos alone and of the training mean, and a few examples."""
    guesses = {
        "network": predicted,
        "cos": predict_from_cos(training, validation.cos, run.config.head),
        "mean": training.psi.mean(axis=0, dtype=np.float64),
    }
    errors = {name: _errors(guess, validation, run.config) for name, guess in guesses.items()}
    return {"errors": errors, "examples": _examples(predicted, validation, run)}


def predict(network: SimilarityNetwork, held_out: HeldOutPairs) -> Float[np.ndarray, "pairs psi"]:
    return held_out.each(_predict, network) if len(held_out.pairs.cos) else held_out.pairs.psi


def predict_from_cos(
    training: Pairs, cos: Float[np.ndarray, " pairs"], config: HeadConfig
) -> Float[np.ndarray, "pairs metrics"]:
    """The baseline: the same head without the towers, trained until it has settled."""
    head = SimilarityHead(HeadSpec(0, training.cos, training.psi, config), nnx.Rngs(0))
    shape = _BASELINE_STEPS, _BASELINE_BATCH
    drawn = np.random.default_rng(0).integers(0, len(training.cos), shape)
    return np.asarray(_fit_and_predict(head, training.cos[drawn], training.psi[drawn], cos))


def _predict(network: SimilarityNetwork, pairs: PairBatch) -> Float[Array, "pairs metrics"]:
    return network.head.predict(pairs)


def _errors(predicted: np.ndarray, pairs: Pairs, config: PretrainConfig) -> dict[str, float]:
    """The mean squared error of each output, and of all."""
    squares, outputs = np.square(predicted - pairs.psi, dtype=np.float64), config.target.outputs
    means = squares.mean(axis=0) if len(squares) else np.full(len(outputs), math.nan)
    return {"all": float(means.mean()), **dict(zip(outputs, means.tolist(), strict=True))}


def _examples(predicted: np.ndarray, pairs: Pairs, run: Pretraining) -> list[dict[str, Any]]:
    """A few validation quadruples, from the most alike to the least."""
    order = np.argsort(-pairs.psi.mean(axis=1), kind="stable")
    places = np.linspace(0, len(order) - 1, min(_EXAMPLES, len(order)), dtype=int)
    return [
        {
            "images": [run.data.examples[image].name for image in pairs.images[pair]],
            "cos": float(pairs.cos[pair]),
            "psi": float(pairs.psi[pair].mean()),
            "predicted": float(predicted[pair].mean()),
        }
        for pair in order[places]
    ]


@jax.jit
def _fit_and_predict(head: SimilarityHead, cos: Array, psi: Array, asked: Array) -> Array:
    optimizer = optax.adam(optax.cosine_decay_schedule(_BASELINE_RATE, _BASELINE_STEPS))

    def output(weights: dict[str, Array], cos: Array) -> Array:
        return with_weights(head, weights)(cos, jnp.zeros((len(cos), 0)))

    def step(carry: tuple, batch: tuple[Array, Array]) -> tuple[tuple, None]:
        weights, moments = carry
        grads = jax.grad(lambda w: jnp.square(output(w, batch[0]) - batch[1]).mean())(weights)
        updates, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(weights, updates), moments), None

    weights = weights_of(head, nnx.Param)
    (weights, _), _ = jax.lax.scan(step, (weights, optimizer.init(weights)), (cos, psi))
    return output(weights, asked)
