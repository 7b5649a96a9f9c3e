"""From features to captions: decoders and a search, compiled and spread over local devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, cast

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from data_tools.errors import InputError
from data_tools.features.regions import ImageFeatures
from data_tools.io.progress import progress_bar
from data_tools.text.vocabulary import TextConfig, Vocabulary
from simnet.config.decoding import Decoding, SearchConfig
from simnet.decoding.beam import beam_search
from simnet.decoding.confidence import Judgement, uncalibrated
from simnet.decoding.protocol import Attending, Context, Decoded, Decoder, Ensemble, Prefixed, State
from simnet.decoding.sampling import log_likelihood, sample
from simnet.runtime import DATA_AXIS, local_mesh, replicated, rows

_ROWS_PER_CPU, _ROWS_PER_ACCELERATOR = 512, 4096
_IMAGES_GUIDED_AT_A_TIME = 512

MemberFeatures = Sequence[Float[np.ndarray, "images _"] | ImageFeatures]
"""For each decoder of an ensemble."""


class Guide(Protocol):
    def __call__(
        self,
        features: Float[np.ndarray, "images width"],
        max_length: int,
        config: SearchConfig,
        run: Callable[..., Decoded],
    ) -> Decoded:
        """Wrap a search. `run(search, extra, *shared)` runs one. `extra` is by image."""


Judge = Callable[[Float[np.ndarray, "images width"], Decoded], Judgement]


class WordAttention(NamedTuple):
    word: str
    weights: Float[np.ndarray, " regions"]
    """They sum to 1. The regions of an encoder form a square, row by row."""


@dataclass(frozen=True)
class Caption:
    text: str
    log_probability: float
    """The model's, with no penalty or bonus."""
    finished: bool
    """False if the length limit cut it short."""
    confidence: float = field(default=1.0, compare=False)
    """From 0 to 1: the chance that it scores better than the model's typical caption."""
    is_familiar: bool = field(default=True, compare=False)
    """False if the picture is unlike any that the model was trained on."""
    attention: tuple[WordAttention, ...] = field(default=(), compare=False, repr=False)
    """If it was asked for: each word of the best caption, with its weights over the regions."""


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
        judge: Judge = uncalibrated,
        bridges: Sequence[Callable[[np.ndarray], np.ndarray]] = (),
    ) -> None:
        """The decoders are pytrees. `guide` and `judge` read the first one's features.

        `inputs` may have a function for each decoder, which makes its input from the features.
        `bridges` may have one that changes the features before that, and for the guide too.
        """
        self._bridges = bridges or [lambda vectors: vectors for _ in decoders]
        self._inputs = inputs or [None] * len(decoders)
        self._vocabulary, self._text, self._search, self._guide = vocabulary, text, search, guide
        self._judge, self._mesh = judge, local_mesh()
        self._decoder = jax.device_put(Ensemble(list(decoders)), replicated(self._mesh))

    def generate(
        self,
        features: MemberFeatures,
        decoding: Decoding,
        first_image: int = 0,
        attention: bool = False,
    ) -> list[list[Caption]]:
        """Each image's captions, the best first. An image's number decides what it samples.

        `attention` is that of the first decoder that has regions.
        """
        decoded = self.decode(features, decoding, first_image)
        judged = self._judge(ImageFeatures.of(features[0]).vectors, decoded)
        columns = (part.tolist() for part in (*decoded, *judged))
        captions = [self._captions(decoding.prefix, *row) for row in zip(*columns, strict=True)]
        if attention:
            images = self._bridged(features)
            member = next(n for n, each in enumerate(images) if each.regions is not None)
            words = np.asarray(decoded.words[:, 0])
            weights = self._in_batches(self._decoder, images, 3, _Looking(member), words)
            for own, numbers, maps in zip(captions, words.tolist(), weights, strict=True):
                looks = map(WordAttention, self._vocabulary.decode(numbers), maps)
                own[0] = replace(own[0], attention=tuple(looks))
        return captions

    def decode(self, features: MemberFeatures, decoding: Decoding, first_image: int = 0) -> Decoded:
        """The `n_best` captions of each image, as word numbers."""
        images = self._bridged(features)
        max_length, count = self._text.max_length, len(images[0].vectors)
        search = decoding.search(self._search)
        guiding = decoding.neighbours, decoding.guidance, decoding.consensus
        if not self._guide and any([*guiding, decoding.repetition_penalty]):
            raise InputError(
                "--neighbours, --guidance, --consensus and --repetition-penalty need a model that "
                "was fine-tuned with --memory, or with --preset similarity or simnet."
            )
        decoder: Decoder = self._decoder
        if prefix := self._known_words(decoding.prefix):
            decoder = Prefixed(
                decoder, jax.device_put(np.array(prefix, "i4"), replicated(self._mesh))
            )
        if decoding.sample:
            numbers = np.arange(first_image, first_image + count)
            seeds = np.stack([np.full(count, decoding.seed), numbers], axis=1).astype(np.uint32)
            sampling = _Sampling(max_length, replace(decoding, seed=0, prefix=""))
            decoded = self._in_batches(decoder, images, decoding.n_best, sampling, seeds)
        elif self._guide and (search.guidance or search.consensus):
            parts = []
            for start in range(0, count, _IMAGES_GUIDED_AT_A_TIME):
                group = [
                    each.take(slice(start, start + _IMAGES_GUIDED_AT_A_TIME)) for each in images
                ]
                run = partial(self._in_batches, decoder, group, search.beam_size)
                parts.append(self._guide(group[0].vectors, max_length, search, run))
            decoded = _joined(parts)
        else:
            plain = Search(max_length, search)
            decoded = self._in_batches(decoder, images, search.beam_size, plain, None)
        return Decoded(*(part[:, : decoding.n_best] for part in decoded))

    def log_likelihood(
        self,
        features: MemberFeatures,
        targets: Int[np.ndarray, "captions steps"],
        owners: Int[np.ndarray, " captions"] | None = None,
    ) -> Float[np.ndarray, " captions"]:
        """`owners` has each caption's image. Without it, there is one caption for each."""
        images, steps = self._bridged(features), targets.shape[1]
        return self._in_batches(
            self._decoder, images, 1, log_likelihood, targets, owners=owners, steps=steps
        )

    def text(self, numbers: Sequence[int], prefix: str = "") -> str:
        """The prefix stands as it was typed, in place of those of its words that the model read."""
        words = self._vocabulary.decode(numbers)[len(self._known_words(prefix)) :]
        return self._text.detokenize([*[prefix.strip()] * bool(prefix.strip()), *words])

    def _bridged(self, features: MemberFeatures) -> list[ImageFeatures]:
        members = zip(map(ImageFeatures.of, features), self._bridges, strict=True)
        return [each._replace(vectors=bridge(each.vectors)) for each, bridge in members]

    def _known_words(self, prefix: str) -> list[int]:
        words = [word for word in self._text.tokenize(prefix) if word in self._vocabulary]
        if len(words) >= (limit := self._text.max_length):
            raise InputError(
                f"--prefix has {len(words):,} tokens, and the model's captions stop at {limit}. "
                "Shorten it."
            )
        return self._vocabulary.encode([words], len(words))[0, :-1].tolist() if words else []

    def _captions(
        self,
        prefix: str,
        words: list,
        totals: list,
        finished: list,
        confidences: list,
        is_familiar: bool,
    ) -> list[Caption]:
        return [
            Caption(self.text(numbers, prefix), total, ended, confidence, is_familiar)
            for numbers, total, ended, confidence in zip(
                words, totals, finished, confidences, strict=True
            )
            if total > -np.inf
        ]

    def _in_batches(
        self,
        decoder: Decoder,
        images: Sequence[ImageFeatures],
        width: int,
        work: Callable,
        extra: Any,
        *shared: np.ndarray,
        owners: Int[np.ndarray, " rows"] | None = None,
        steps: int = 0,
    ) -> Any:
        """Batches are a power of two for each device, so few sizes are ever compiled."""
        owners = np.arange(len(images[0].vectors)) if owners is None else owners
        count, devices, steps = len(owners), self._mesh.size, steps or self._text.max_length + 1
        most = _ROWS_PER_CPU if jax.default_backend() == "cpu" else _ROWS_PER_ACCELERATOR
        fitting = 1 << max(most // width, 1).bit_length() - 1
        size = devices * min(fitting, 1 << ((count - 1) // devices).bit_length())
        results, fixed = [], (decoder, jax.device_put(shared, replicated(self._mesh)))
        with progress_bar("Decoding", count) as advance:
            for start in range(0, count, size):
                taken = np.minimum(np.arange(start, start + size), count - 1)
                members = zip(images, self._inputs, strict=True)
                batch = [_decoder_input(each.take(owners[taken]), f) for each, f in members]
                inputs = (batch, jax.tree.map(itemgetter(taken), extra))
                inputs = jax.device_put(inputs, rows(self._mesh))
                results.append(_run(work, steps, self._mesh, fixed, inputs))
                jax.block_until_ready(results[-2:-1])  # the devices always have one batch waiting
                advance(min(size, count - start))
        return jax.tree.map(lambda whole: whole[:count], _joined(results))


def _decoder_input(
    images: ImageFeatures, prepare: Callable[[np.ndarray], np.ndarray] | None
) -> Any:
    vectors = images.vectors.astype(np.float32)
    vectors = prepare(vectors) if prepare else vectors
    return vectors if images.regions is None else ImageFeatures(vectors, images.regions)


def _joined(results: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


@dataclass(frozen=True)
class Search:
    max_length: int
    config: SearchConfig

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


@dataclass(frozen=True)
class _Looking:
    member: int

    def __call__(self, decoder: Ensemble, context: Context, state: State, words: Array) -> Array:
        member = cast(Attending, decoder.members[self.member])
        return member.attention(context[self.member], state[self.member], words)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run(work: Callable, steps: int, mesh: jax.sharding.Mesh, fixed: Any, inputs: Any) -> Any:
    def on_one_device(fixed: Any, inputs: Any) -> Any:
        (decoder, shared), (images, extra) = fixed, inputs
        return work(decoder, *decoder.start(images, steps=steps), extra, *shared)

    split = jax.P(DATA_AXIS)
    run = jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(jax.P(), split), out_specs=split, check_vma=False
    )
    return run(fixed, inputs)
