"""The judge as a part of a model. It keeps its own tower, which fine-tuning leaves as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import msgspec
import numpy as np
import scipy
from jaxtyping import Float, Float32, Int, Int32

from data_tools.io.tensor_files import Tensors
from data_tools.metrics.frequencies import SCALE
from data_tools.text.batching import Capacity
from data_tools.text.vocabulary import END, NO_WORD, UNKNOWN, TextConfig, Vocabulary
from simnet.config.decoding import SearchConfig
from simnet.config.model import ModelConfig
from simnet.models.tokenizers import ImageCaptions, Tokenizer, WordTokenizer
from simnet.parts.arrays import largest, namespace
from simnet.parts.candidates import Candidates, Tokens, as_numbers, word_numbers
from simnet.parts.model import Model, arrays_of, under
from simnet.parts.roles import CaptionScores, Evidence, Images, Reranker
from simnet.retrieval.phrases import PhraseList, Phrases, captions_at_a_time

if TYPE_CHECKING:
    from simnet.judge.network import JudgedCaptions, JudgeNetwork

_CAPTIONS_AT_A_TIME = 512
_LARGE = ("head.image.kernel", "head.phrases.kernel")


class Judge(Reranker, Evidence):
    KIND, IS_TRACEABLE = "judge", True
    SEARCH_SETTINGS = SEARCH_WEIGHTS = ("judge_weight",)
    RERANKING_WEIGHT = "judge_weight"

    def __init__(self, config: Mapping[str, Any], arrays: Tensors) -> None:
        super().__init__(config, arrays)
        self._text = msgspec.convert(config["text"], TextConfig)
        self._shape = msgspec.convert(config["model"], ModelConfig)
        listed = PhraseList(*(arrays[f"phrases.{name}"] for name in PhraseList._fields))
        self._vocabulary = vocabulary = Vocabulary(tuple(config["vocabulary"]))
        self.phrases = Phrases(listed, int(arrays["images"]), vocabulary)

    @classmethod
    def untrained(cls, model: Model, phrases: Phrases, outputs: Sequence[str]) -> "Judge":
        """One whose tower is shaped like this model's decoder."""
        spec = model.decoder_spec("float32")
        config = {
            "outputs": list(outputs),
            "model": asdict(model.shape),
            "text": asdict(model.text),
            "tokenizer": model.tokenizer.save(),
            "widths": [spec.feature_width, spec.prior_width, spec.region_width],
            "vocabulary": phrases.vocabulary,
        }
        arrays = under("phrases", phrases.listed._asdict())
        return cls(config, arrays | {"images": np.array(phrases.images)})

    def with_weights(self, weights: Tensors) -> "Judge":
        """Those of a `JudgeNetwork`."""
        stored = {n: np.asarray(a, "f2" if n in _LARGE else None) for n, a in weights.items()}
        return Judge(self.config, {**self.arrays, **under("network", stored)})

    def rerank(self, images: Images, captions: Candidates, search: SearchConfig) -> CaptionScores:
        return search.judge_weight * self.score(images, captions)

    def evidence(self, images: Images, captions: Candidates) -> CaptionScores:
        return namespace(images.vectors).log(self.score(images, captions) + 0.1)

    def shareable(self, is_read_by_decoder: bool) -> "Judge":
        """It lists only phrases that may be shared."""
        return self

    def score(self, images: Images, captions: Candidates) -> CaptionScores:
        """The last metric that it learned, on CIDEr's scale. By default that is CIDEr."""
        return SCALE * self.predict(images, captions)[:, :, -1]

    def predict(
        self, images: Images, captions: Candidates
    ) -> Float32[np.ndarray, "images captions outputs"]:
        """Each caption's scores against references that it is not shown, from 0 to 1."""
        from simnet.judge.network import JudgedImages

        if isinstance(captions, Tokens):
            table = self._table_of_tokens(captions)
        else:
            words = [[self._text.tokenize(caption) for caption in own] for own in captions]
            table = self.table(ImageCaptions(captions, words), is_padded=True)
        count, found = len(images.vectors), []
        each = len(table.targets) // count
        size = min(1 << (count - 1).bit_length(), max(1, _CAPTIONS_AT_A_TIME // each))
        for start in range(0, count, size):
            rows = np.minimum(np.arange(start, start + size), count - 1)
            own = (rows[:, None] * each + np.arange(each)[None, :]).ravel()
            seen = JudgedImages(images.decoder_input(rows), images.vectors[rows].astype("f4"))
            batch = type(table)(*(column[own] for column in table))
            found.append(_compiled()(self._network, seen, batch, self._tokenizer.start))
        scores = namespace(images.vectors).concatenate(found)
        return scores.reshape(-1, each, len(self.config["outputs"]))[:count]

    def table(self, captions: ImageCaptions, is_padded: bool = False) -> "JudgedCaptions":
        """With `is_padded`, its widths are the same for most captions, and so is compiled code."""
        from simnet.judge.network import JudgedCaptions

        rows = [caption for image in captions.words for caption in image]
        targets = self._tokenizer.table(captions).targets
        steps = self._tokenizer.max_length + 1 if is_padded else targets.shape[1]
        targets = np.pad(targets, ((0, 0), (0, steps - targets.shape[1])), constant_values=-1)
        words = as_numbers(rows, self._vocabulary.numbers, len(self._vocabulary))
        return JudgedCaptions(targets, *self._measured(words))

    def _table_of_tokens(self, captions: Tokens) -> "JudgedCaptions":
        """The tower of a model with tokens that are words has such tokens too."""
        from simnet.judge.network import JudgedCaptions

        xp, own = namespace(captions.ids), cast(WordTokenizer, self._tokenizer).vocabulary
        ids, words = (
            word_numbers(captions, self._text, each.numbers, len(each)).reshape(
                -1, captions.ids.shape[2]
            )
            for each in (own, self._vocabulary)
        )
        steps = self._tokenizer.max_length + 1
        ids = xp.pad(ids, ((0, 0), (0, steps)), constant_values=NO_WORD)[:, :steps]
        place, length = np.arange(steps)[None, :], (ids != NO_WORD).sum(axis=1, keepdims=True)
        targets = xp.where(place == steps - 1, NO_WORD, xp.where(ids >= len(own), UNKNOWN, ids))
        return JudgedCaptions(xp.where(place == length, END, targets), *self._measured(words))

    def _measured(self, words: Int[Any, "captions length"]) -> list[Any]:
        """Each caption's heaviest phrases, numbered from 1, their weights, and its length."""
        xp, most, blocks = namespace(words), self._text.max_length, []
        words = xp.pad(words, ((0, 0), (0, max(most - words.shape[1], 0))), constant_values=NO_WORD)
        for start in range(0, len(words), size := captions_at_a_time(words.shape[1])):
            columns, weights = self.phrases.of_captions(words[start : start + size])
            best = largest(weights, 4 * most)
            blocks.append([xp.take_along_axis(x, best, axis=1) for x in (columns + 1, weights)])
        listed = map(xp.concatenate, zip(*blocks, strict=True))
        return [*listed, (words != NO_WORD).sum(axis=1).astype("f4")]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        from simnet.models.decoder_kinds import DECODERS

        return DECODERS[self._shape.decoder].tokenizer.load(self.config["tokenizer"], self._text)

    @cached_property
    def _network(self) -> "JudgeNetwork":
        import jax
        from flax import nnx

        from simnet.judge.network import JudgeHead, JudgeNetwork
        from simnet.models.base import DecoderSpec
        from simnet.models.decoder_kinds import DECODERS
        from simnet.models.weights import restore

        stored = arrays_of("network", self.arrays)
        weights = {n: a.astype("f4") if n in _LARGE else a for n, a in stored.items()}
        features, *others = self.config["widths"]
        spec = DecoderSpec(self._tokenizer, features, self._shape, "float32", *others)
        width, tower_width = weights["head.beside.kernel"].shape
        sizes = len(weights["head.mean"]), len(self.phrases.listed.words), tower_width, width

        def build() -> JudgeNetwork:
            head = JudgeHead(*sizes, len(self.config["outputs"]), "float32", nnx.Rngs(0))
            return JudgeNetwork(DECODERS[self._shape.decoder].build(spec, nnx.Rngs(0)), head)

        return jax.device_put(restore(Path(), build, weights))


def heaviest(
    phrases: "scipy.sparse.csr_array", most: int
) -> tuple[Int32[np.ndarray, "rows most"], Float[np.ndarray, "rows most"]]:
    """Each row's phrases, numbered from 1, and their weights. Zeros fill the rest."""
    numbers, weights = (np.zeros((phrases.shape[0], most), kind) for kind in ("i4", "f4"))
    rows = np.repeat(np.arange(len(numbers)), np.diff(phrases.indptr))
    order = np.lexsort((-phrases.data, rows))
    places = np.arange(len(rows)) - phrases.indptr[rows]
    at, kept = (rows[places < most], places[places < most]), order[places < most]
    numbers[at], weights[at] = phrases.indices[kept] + 1, phrases.data[kept]
    return numbers, weights


@cache
def _compiled() -> Any:
    import jax

    from simnet.models.base import Forcing

    def predict(network: "JudgeNetwork", images: Any, captions: Any, start: int) -> Any:
        room = Capacity(captions.targets.size, captions.targets.size)
        return jax.nn.sigmoid(network(images, captions, Forcing(captions.targets, start, room))[0])

    return jax.jit(predict, static_argnums=3)
