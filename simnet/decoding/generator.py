"""From features to captions: decoders and a search, compiled and spread over local devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from data_tools.errors import InputError
from data_tools.io.progress import progress_bar
from data_tools.text.tokenizer import detokenize
from data_tools.text.vocabulary import TextConfig, Vocabulary
from simnet.config.decoding import BeamConfig, Decoding, SearchConfig
from simnet.decoding.beam import beam_search
from simnet.decoding.protocol import Context, Decoded, Decoder, Ensemble, State
from simnet.decoding.sampling import log_likelihood, sample
from simnet.runtime import DATA_AXIS, local_mesh, replicated, rows

_ROWS_PER_CPU, _ROWS_PER_ACCELERATOR = 384, 4096
_IMAGES_GUIDED_AT_A_TIME = 512

MemberFeatures = Sequence[Float[np.ndarray, "images _"]]
"""For each decoder of an ensemble."""


class Guide(Protocol):
    def __call__(
        self,
        features: Float[np.ndarray, "images width"],
        max_length: int,
        config: SearchConfig,
        run: Callable[[Callable, Any], Decoded],
    ) -> Decoded:
        """Wrap a search. `run(search, extra)` runs one, with a row of `extra` for each image."""


@dataclass(frozen=True)
class Caption:
    text: str
    log_probability: float
    """The model's, with no penalty or bonus."""
    finished: bool
    """False if the length limit cut it short."""


class CaptionGenerator:
    """One decoder, or an ensemble of several with one vocabulary."""

    def __init__(
        self,
        decoders: Sequence[Decoder],
        vocabulary: Vocabulary,
        text: TextConfig,
        search: SearchConfig,
        guide: Guide | None = None,
        inputs: Sequence[Callable[[np.ndarray], np.ndarray] | None] = (),
    ) -> None:
        """The decoders are pytrees. `guide` reads the first one's features.

        `inputs` may have a function for each decoder, which makes its input from the features.
        """
        self._inputs = inputs or [None] * len(decoders)
        self._vocabulary, self._text, self._search, self._guide = vocabulary, text, search, guide
        self._mesh = local_mesh()
        self._decoder = jax.device_put(Ensemble(list(decoders)), replicated(self._mesh))

    def generate(
        self, features: MemberFeatures, decoding: Decoding, first_image: int = 0
    ) -> list[list[Caption]]:
        """Each image's captions, the best first. An image's number decides what it samples."""
        max_length, count = self._text.max_length, len(features[0])
        search = decoding.search(self._search)
        if not self._guide and (decoding.neighbours or decoding.guidance or decoding.consensus):
            raise InputError(
                "--neighbours, --guidance and --consensus need a model that was fine-tuned with "
                "--memory, or with --preset similarity or simnet."
            )
        if decoding.sample:
            numbers = np.arange(first_image, first_image + count)
            seeds = np.stack([np.full(count, decoding.seed), numbers], axis=1).astype(np.uint32)
            sampling = _Sampling(max_length, replace(decoding, seed=0))
            decoded = self._in_batches(features, decoding.n_best, sampling, seeds)
        elif self._guide and (search.guidance or search.consensus):
            parts = []
            for start in range(0, count, _IMAGES_GUIDED_AT_A_TIME):
                group = [each[start : start + _IMAGES_GUIDED_AT_A_TIME] for each in features]
                run = partial(self._in_batches, group, search.beam_size)
                parts.append(self._guide(group[0], max_length, search, run))
            decoded = _joined(parts)
        else:
            decoded = self._in_batches(features, search.beam_size, Search(max_length, search), None)
        best = (part[:, : decoding.n_best].tolist() for part in decoded)
        return [self._captions(*image) for image in zip(*best, strict=True)]

    def log_likelihood(
        self, features: MemberFeatures, targets: Int[np.ndarray, "images steps"]
    ) -> Float[np.ndarray, " images"]:
        return self._in_batches(features, 1, log_likelihood, targets)

    def _captions(self, words: list, log_probabilities: list, finished: list) -> list[Caption]:
        return [
            Caption(detokenize(self._vocabulary.decode(numbers), self._text.tokens), total, ended)
            for numbers, total, ended in zip(words, log_probabilities, finished, strict=True)
            if total > -np.inf
        ]

    def _in_batches(self, features: MemberFeatures, width: int, work: Callable, extra: Any) -> Any:
        """Batches are a power of two for each device, so few sizes are ever compiled."""
        count, devices = len(features[0]), self._mesh.size
        most = _ROWS_PER_CPU if jax.default_backend() == "cpu" else _ROWS_PER_ACCELERATOR
        fitting = 1 << max(most // width, 1).bit_length() - 1
        size = devices * min(fitting, 1 << ((count - 1) // devices).bit_length())
        results = []
        with progress_bar("Decoding", count) as advance:
            for start in range(0, count, size):
                taken = np.minimum(np.arange(start, start + size), count - 1)
                batch = [each[taken].astype(np.float32) for each in features]
                batch = [f(x) if f else x for f, x in zip(self._inputs, batch, strict=True)]
                inputs = (batch, jax.tree.map(itemgetter(taken), extra))
                inputs = jax.device_put(inputs, rows(self._mesh))
                results.append(_run(work, self._mesh, self._decoder, *inputs))
                jax.block_until_ready(results[-2:-1])  # the devices always have one batch waiting
                advance(min(size, count - start))
        return jax.tree.map(lambda whole: whole[:count], _joined(results))


def _joined(results: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


@dataclass(frozen=True)
class Search:
    max_length: int
    config: BeamConfig

    def __call__(self, decoder: Decoder, context: Context, state: State, extra: Any) -> Decoded:
        return beam_search(decoder, context, state, self.max_length, self.config)


@dataclass(frozen=True)
class _Sampling:
    max_length: int
    config: Decoding

    def __call__(
        self, decoder: Decoder, context: Context, state: State, seeds: Int[Array, "images 2"]
    ) -> Decoded:
        keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
        return sample(decoder, context, state, keys, self.max_length, self.config)


@partial(jax.jit, static_argnums=(0, 1))
def _run(work: Callable, mesh: jax.sharding.Mesh, decoder: Decoder, images: Any, extra: Any) -> Any:
    def on_one_device(decoder: Decoder, images: Any, extra: Any) -> Any:
        return work(decoder, *decoder.start(images), extra)

    shared = jax.P(DATA_AXIS)
    specs = jax.P(), shared, shared
    run = jax.shard_map(on_one_device, mesh=mesh, in_specs=specs, out_specs=shared, check_vma=False)
    return run(decoder, images, extra)
