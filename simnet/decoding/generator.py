"""From features to captions: a search with any guides, then any rerankers, then a confidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from data_tools.errors import InputError
from data_tools.features.regions import ImageFeatures
from data_tools.text.batching import rows_by_image, take, usual_row_size
from data_tools.text.vocabulary import CaptionTable
from simnet.config.decoding import HELPER_SETTINGS, BeamConfig, Decoding, SearchConfig
from simnet.config.settings import flag
from simnet.decoding.batches import joined, run_in_batches
from simnet.decoding.beam import BeamSearch, best_first, ranking_scores
from simnet.decoding.protocol import Attending, Decoded, Ensemble, Prefixed, Searchable
from simnet.decoding.sampling import Likelihood, Sampling
from simnet.hosts import divided
from simnet.parts.confidence import Confidence, Written, uncalibrated
from simnet.parts.model import Model
from simnet.parts.rerankers import RegisteredReranker
from simnet.parts.roles import Checker, Evidence, Guide, Images, Keywords, Part, Reranker
from simnet.runtime import Precision, local_mesh, replicated

IMAGES_HELPED_AT_A_TIME = 512  # what a guide expects of an image can be large

MemberFeatures = Sequence[Float[np.ndarray, "images _"] | ImageFeatures]
"""For each model of an ensemble."""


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
    """From 0 to 1: the chance that it is true, or that it beats the model's typical caption."""
    is_familiar: bool = field(default=True, compare=False)
    """False if the picture is unlike any that the model was trained on."""
    attention: tuple[WordAttention, ...] = field(default=(), compare=False, repr=False)
    """If it was asked for: each word of the best caption, with its weights over the regions."""
    sentence: str = field(default="", compare=False, repr=False)
    """The text as `simnet caption` prints it, with a capital and a full stop."""
    keywords: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """If the model has a word check: a few things that are probably in the picture."""


class CaptionGenerator:
    """One model, or an ensemble with one vocabulary. The first one's search and parts are used."""

    def __init__(self, models: Sequence[Model], decoders: Sequence[Searchable]) -> None:
        """The decoders are the models' own, ready to search."""
        self._models, self._model, self._tokenizer = models, models[0], models[0].tokenizer
        self._special, self._steps = self._tokenizer.special, self._tokenizer.max_length + 1
        self._decoder = jax.device_put(Ensemble(list(decoders)), replicated(local_mesh()))

    @classmethod
    def of(cls, models: Sequence[Model], precision: Precision) -> "CaptionGenerator":
        return cls(models, [model.decoder(precision).for_search() for model in models])

    def generate(
        self,
        features: MemberFeatures,
        decoding: Decoding,
        *,
        sources: Sequence[Any] | None = None,
        first_image: int = 0,
        attention: bool = False,
        confidence: bool = True,
    ) -> list[list[Caption]]:
        """Each image's captions, the best first. An image's number decides what it samples.

        `attention` is that of the first decoder that has regions.
        """
        decoded = self.decode(features, decoding, sources, first_image)
        written = self.written(decoded, decoding.prefix)
        judgement, keywords = uncalibrated(written), [cast(Keywords, ())] * len(written.captions)
        if confidence:
            images = self._model.see(features[0], sources)
            for part in self._model.playing(Confidence).values():
                judgement = part.judge(images, written, self._model.playing(Evidence))
            for checker in self._model.playing(Checker).values():
                keywords = checker.keywords(images)

        captions, written_out = [], partial(self._tokenizer.as_sentence, prefix=decoding.prefix)
        for image, texts in enumerate(written.captions):
            columns = decoded.log_probability, decoded.finished, judgement.confidence
            rows = zip(texts, *(column[image].tolist() for column in columns), strict=True)
            is_familiar = bool(judgement.is_familiar[image])
            of_image = partial(Caption, is_familiar=is_familiar, keywords=keywords[image])
            found = (
                of_image(text, total, ended, sure, sentence=written_out(text, ended))
                for text, total, ended, sure in rows
            )
            captions.append([each for each in found if each.log_probability > -np.inf])
        if attention:
            for own, looks in zip(captions, self._attention(features, decoded), strict=True):
                own[0] = replace(own[0], attention=looks)
        return captions

    def decode(
        self,
        features: MemberFeatures,
        decoding: Decoding,
        sources: Sequence[Any] | None = None,
        first_image: int = 0,
    ) -> Decoded:
        """The `n_best` captions of each image, as ids."""
        search = decoding.search(self._model.search)
        helpers, decoder = self._helpers(decoding, search), self._prepared(decoding)
        members = [ImageFeatures.of(each) for each in features]
        count = len(members[0].vectors)
        if decoding.sample:
            return self._sample(decoder, members, decoding, first_image)
        groups, size = [], IMAGES_HELPED_AT_A_TIME if helpers else count
        for start in range(0, count, size):
            rows = slice(start, start + size)
            group = [each.take(rows) for each in members]
            images = self._model.see(group[0], sources and sources[rows])
            decoded = self._search(decoder, group, images, search, helpers)
            groups.append(self._rerank(decoded, images, search, helpers, decoding.prefix))
        return Decoded(*(part[:, : decoding.n_best] for part in joined(groups)))

    def compile(self, blank: MemberFeatures, decoding: Decoding) -> None:
        """Search for made-up images, so that real ones find the code ready. No reranker runs."""
        search, members = decoding.search(self._model.search), list(map(ImageFeatures.of, blank))
        decoder = self._prepared(decoding)
        if decoding.sample:
            self._sample(decoder, members, decoding, 0)
        else:
            images = self._model.see(members[0])
            self._search(decoder, members, images, search, self._helpers(decoding, search))

    def written(self, decoded: Decoded, prefix: str = "") -> Written:
        tokenizer, spell = self._tokenizer, self._tokenizer.decode
        if prefix.strip():
            spell = partial(tokenizer.decode_with_prefix, prefix=prefix)
        texts = [[spell(tokenizer.until_end(ids)) for ids in own] for own in decoded.ids.tolist()]
        lengths = np.asarray((decoded.ids != tokenizer.end).sum(axis=2))
        return Written(texts, np.asarray(decoded.log_probability), lengths)

    def loss(
        self, features: MemberFeatures, table: CaptionTable, prompt: str | None = None
    ) -> float:
        """The mean cross-entropy of these captions' tokens. The run's processes share the work."""
        size = usual_row_size(table) if any(model.regions for model in self._models) else 1
        rows = rows_by_image(table, table.lengths, size)
        rows = rows[np.argsort(take(table.lengths, rows).max(axis=1))]  # a batch costs its longest
        targets, owners = take(table.targets, rows), table.images[rows[:, 0]]
        decoder, inputs = self._prepared(Decoding(prompt=prompt)), self._inputs(features)

        def log_likelihoods(share: slice) -> list[np.ndarray]:
            found = run_in_batches(
                Likelihood(self._special.start),
                decoder,
                lambda numbers: inputs(owners[share][numbers]),
                len(owners[share]),
                steps=targets.shape[2],
                rows_per_image=size,
                by_image=targets[share],
            )
            return [found]

        (totals,) = divided(len(rows), log_likelihoods)
        return float(-totals.sum(dtype=np.float64) / table.lengths.sum())

    def _helpers(self, decoding: Decoding, search: SearchConfig) -> list[Part]:
        """The guides and rerankers that take part in this search."""
        model = self._model.with_parts(**RegisteredReranker.named(decoding.reranker))
        known = {name for part in model.parts.values() for name in part.SEARCH_SETTINGS}
        for name in HELPER_SETTINGS:
            if getattr(decoding, name) and name not in known:
                raise InputError(
                    f"The model in {model.folder} has no part that uses {flag(name)}. "
                    "Leave the flag out."
                )
        return [] if decoding.plain else model.search_helpers(search)

    def _search(
        self,
        decoder: Searchable,
        features: MemberFeatures,
        images: Images,
        search: SearchConfig,
        helpers: Sequence[Part],
    ) -> Decoded:
        guides = (part for part in helpers if isinstance(part, Guide))
        guidance = [g for guide in guides if (g := guide.guide(images, self._tokenizer, search))]
        beam = BeamConfig(search.beam_size, search.length_penalty, search.word_bonus)
        rules = tuple(each.rule for each in guidance)
        return run_in_batches(
            BeamSearch(self._special, self._tokenizer.max_length, beam, rules),
            decoder,
            self._inputs(features),
            len(images.vectors),
            steps=self._steps,
            rows_per_image=search.beam_size,
            by_image=[each.by_image for each in guidance],
            shared=[each.shared for each in guidance],
        )

    def _rerank(
        self,
        decoded: Decoded,
        images: Images,
        search: SearchConfig,
        helpers: Sequence[Part],
        prefix: str,
    ) -> Decoded:
        if not (rerankers := [part for part in helpers if isinstance(part, Reranker)]):
            return decoded
        texts = self.written(decoded, prefix).captions
        scores = np.asarray(ranking_scores(decoded, self._special.end, search))
        scores = scores + sum(part.rerank(images, texts, search) for part in rerankers)
        return best_first(decoded, scores)

    def _sample(
        self, decoder: Searchable, members: Sequence[ImageFeatures], decoding: Decoding, first: int
    ) -> Decoded:
        count = len(members[0].vectors)
        seeds = np.stack([np.full(count, decoding.seed), first + np.arange(count)], axis=1)
        config = replace(decoding, seed=0, prefix="", prompt=None)  # none is compiled in
        return run_in_batches(
            Sampling(self._special, self._tokenizer.max_length, config),
            decoder,
            self._inputs(members),
            count,
            steps=self._steps,
            rows_per_image=decoding.n_best,
            by_image=seeds.astype(np.uint32),
        )

    def _attention(
        self, features: MemberFeatures, decoded: Decoded
    ) -> list[tuple[WordAttention, ...]]:
        member = next(n for n, model in enumerate(self._models) if model.shows_attention)
        best, inputs = np.asarray(decoded.ids[:, 0]), self._inputs(features)
        options: Any = {"steps": self._steps, "rows_per_image": 3, "by_image": best}
        weights = run_in_batches(_Looking(member), self._decoder, inputs, len(best), **options)
        words = (
            map(self._tokenizer.spell, self._tokenizer.until_end(ids)) for ids in best.tolist()
        )
        return [tuple(map(WordAttention, *each)) for each in zip(words, weights, strict=True)]

    def _inputs(self, features: MemberFeatures) -> Any:
        """A function from images' numbers to each decoder's input."""
        members = list(zip(self._models, map(ImageFeatures.of, features), strict=True))

        def inputs(numbers: Int[np.ndarray, " batch"]) -> list[Any]:
            return [model.decoder_input(images.take(numbers)) for model, images in members]

        return inputs

    def _prepared(self, decoding: Decoding) -> Searchable:
        """The decoders with any prompt and prefix."""
        decoder, prefix = self._decoder, decoding.prefix
        if decoding.prompt is not None:
            decoder = Ensemble([each.with_prompt(decoding.prompt) for each in decoder.members])
        ids = self._tokenizer.encode_known(prefix) if prefix.strip() else []
        if len(ids) >= (limit := self._tokenizer.max_length):
            raise InputError(
                f"--prefix has {len(ids):,} tokens, and the model's captions stop at {limit}. "
                "Shorten it."
            )
        return Prefixed(decoder, np.array(ids, np.int32)) if ids else decoder


@dataclass(frozen=True)
class _Looking:
    member: int

    def __call__(self, decoder: Ensemble, context: Any, state: Any, ids: Array, _: None) -> Array:
        member = cast(Attending, decoder.members[self.member])
        return member.attention(context[self.member], state[self.member], ids)
