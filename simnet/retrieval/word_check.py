"""The word check: how likely each word of a caption is to be true of its picture.

Guidance writes what similar pictures hold, and so gives every toilet a sink. The check regresses
the features on the captions' words. That gives each word a direction from which its usual company
is taken out, and how far an image lies along it tells whether people would use the word.

People don't say all that is true. So that chance is divided by the word's agreement, which is how
often a second caption has the word when one does (Elkan and Noto, 2008).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from jaxtyping import Bool, Float32

from data_tools.io.progress import say
from data_tools.io.tensor_files import Tensors
from data_tools.text.vocabulary import UNKNOWN, TokenConfig, Vocabulary
from simnet.config.commands import FinetuneConfig
from simnet.config.decoding import SearchConfig
from simnet.models.tokenizers import Tokenizer
from simnet.parts.arrays import namespace, unit_length
from simnet.parts.candidates import Candidates, word_numbers
from simnet.parts.logistic import fit_logistic, sigmoid
from simnet.parts.prototypes import as_bytes
from simnet.parts.roles import (
    FEWEST_IMAGES_TO_SHARE,
    CaptionScores,
    Checker,
    Guidance,
    Guide,
    Images,
    Keywords,
    Part,
    Reranker,
    TrainingSet,
    Vectors,
)
from simnet.retrieval.neighbours import embed
from simnet.retrieval.phrases import Captions, word_shares
from simnet.retrieval.synonyms import find_synonyms

ByWord = Float32[np.ndarray, "images words"]

_FEWEST_IMAGES, _MOST_WORDS = 500, 5000
_MOST_TO_CALIBRATE, _WORDS_TO_CALIBRATE = 1000, 150
# These were chosen on the validation photographs of COCO and Flickr8k.
_RIDGE, _AGREEMENT_POWER, _RARITY_REWARD = 3.0, 3, 0.3
_KEYWORDS, _KEYWORD_CHANCE, _KEYWORD_AGREEMENT = 6, 0.5, 0.5
_ARTICLE_SHARE, _AFTER_ARTICLE_SHARE, _LAST_SHARE, _PHRASE_END_SHARE = 0.02, 0.15, 0.04, 0.2


class WordCheck(Guide, Reranker, Checker):
    """It knows the commonest words that five or more training images use, and passes all others."""

    KIND, IS_TRACEABLE = "word check", True
    SEARCH_SETTINGS = SEARCH_WEIGHTS = ("word_check",)

    def __init__(self, config: Mapping[str, Any], arrays: Tensors) -> None:
        super().__init__(config, arrays)
        self._text = TokenConfig(config["tokens"], tokenizer_version=config["tokenizer_version"])
        self._words: Sequence[str] = config["vocabulary"]
        self._numbers = {word: number for number, word in enumerate(self._words)}
        self._latest: tuple[Any, ByWord] = None, np.empty(0, np.float32)

    @classmethod
    def requested(cls, config: FinetuneConfig, training: TrainingSet) -> dict[str, Part]:
        if config.search.word_check and len(training.vectors) < _FEWEST_IMAGES:
            say(f"No word check is fitted, since that takes {_FEWEST_IMAGES} images or lines")
        elif config.search.word_check:
            return {"word-check": cls.fit(training)}
        return {}

    @classmethod
    def fit(cls, training: TrainingSet) -> "WordCheck":
        words, text = training.captions.words, training.text
        vocabulary = Vocabulary.build([each for image in words for each in image], text.min_count)
        captions = Captions.of(words, vocabulary)
        shares = word_shares(captions, len(vocabulary))
        is_known = (shares > 0).sum(axis=0) >= FEWEST_IMAGES_TO_SHARE
        is_known[: UNKNOWN + 1] = False
        known = np.flatnonzero(is_known)[:_MOST_WORDS]
        alike = (synonyms := _as_matrix(find_synonyms(captions, vocabulary)))[known]
        sizes = np.diff(captions.image_starts)[:, None]
        uses, alike_uses = shares[:, known] * sizes, (shares @ alike.T) * sizes
        uses, alike_uses = uses.tocsr(), alike_uses.tocsr()

        arrays = {
            "means": np.stack(
                [each.mean(axis=0) for each in (training.features, training.vectors)]
            ),
            "usual": (alike_uses > 0).mean(axis=0).clip(1e-6).astype(np.float32),
            "agreement": _agreement(uses, alike_uses, sizes),
            "is_checked": alike.sum(axis=1) > 0,  # a function word has no synonyms
            "is_name": _find_names(captions, synonyms)[known],
            "synonyms": np.stack(alike[:, known].nonzero(), axis=1).astype(np.int32),
        }
        config = {
            "tokens": text.tokens,
            "tokenizer_version": text.tokenizer_version,
            "vocabulary": [vocabulary.words[number] for number in known],
        }
        seen = zip((training.features, training.vectors), arrays["means"], strict=True)
        rows = shares[:, known].sqrt(), alike_uses > 0, *(embed(*pair, None) for pair in seen)
        held_out = _to_calibrate(training)
        rest = np.setdiff1d(np.arange(len(words)), held_out)
        trial = cls(config, arrays | _directions(*(each[rest] for each in rows)))
        unseen = training.features[held_out], training.vectors[held_out]
        arrays["weights"] = trial._calibration(*unseen, alike_uses[held_out].toarray() > 0)
        return cls(config, arrays | _directions(*rows))

    def shareable(self, is_read_by_decoder: bool) -> "WordCheck":
        return self

    def guide(self, images: Images, tokenizer: Tokenizer, search: SearchConfig) -> Guidance | None:
        numbers = np.full(tokenizer.size, len(self._words), np.int32)
        for number, word in enumerate(self._words):
            if (token := tokenizer.id_of(word)) is not None:
                numbers[token] = number
        if (numbers == len(self._words)).all():
            return None
        costs = _with_zero(self._costs(images))[:, numbers]
        return Guidance(_WordCosts(), search.word_check * costs)

    def rerank(self, images: Images, captions: Candidates, search: SearchConfig) -> CaptionScores:
        return -search.word_check * self._totals(self._costs(images), captions)

    def evidence(self, images: Images, captions: Candidates) -> CaptionScores:
        """How sure it is that people would name each thing that the caption names."""
        weights = self.arrays["is_name"] * self.arrays["agreement"] ** _AGREEMENT_POWER
        doubt = self._totals((1 - self._chances(images)) * weights[None, :], captions)
        return -namespace(doubt).log(doubt + 0.1)

    def keywords(self, images: Images) -> list[Keywords]:
        """Names of things that people would probably use, with no two near-synonyms."""
        chances, (words, synonyms) = self._chances(images), self.arrays["synonyms"].T
        is_telling = self.arrays["is_name"] & (self.arrays["agreement"] > _KEYWORD_AGREEMENT)
        found = []
        for own in chances * is_telling[None, :]:
            chosen: list[str] = []
            while len(chosen) < _KEYWORDS and own[best := own.argmax()] >= _KEYWORD_CHANCE:
                chosen.append(self._words[best])
                own[synonyms[words == best]] = own[words[synonyms == best]] = 0
            found.append(tuple(chosen))
        return found

    def _totals(self, values: ByWord, captions: Candidates) -> CaptionScores:
        words = word_numbers(captions, self._text, self._numbers, count := len(self._words))
        images = np.arange(len(words))[:, None, None]
        return _with_zero(values)[images, words.clip(max=count)].sum(axis=2)

    def _costs(self, images: Images) -> ByWord:
        """Doubt alone would favour words that say little, so a likely word earns for its rarity."""
        rarity = (-np.log(self.arrays["usual"]) - 1).clip(0) * self.arrays["is_checked"]
        return self._doubts(images) - _RARITY_REWARD * self._chances(images) * rarity[None, :]

    def _doubts(self, images: Images) -> ByWord:
        """The chance that each word is false. It counts less for a word that people disagree on."""
        agreement = self.arrays["agreement"][None, :]
        is_true = (self._chances(images) / agreement).clip(max=1)
        return (1 - is_true) * agreement**_AGREEMENT_POWER * self.arrays["is_checked"][None, :]

    def _chances(self, images: Images) -> ByWord:
        """That a reference has each word or a synonym. A search asks several times."""
        latest = self._latest
        if latest[0] is not images:
            rows = self._matches(images.features, images.vectors)
            logits = [self._signals(own, pulled) @ self.arrays["weights"] for own, pulled in rows]
            latest = self._latest = images, sigmoid(namespace(rows).stack(logits))
        return latest[1]

    def _calibration(
        self, features: Vectors, vectors: Vectors, is_used: Bool[np.ndarray, "images words"]
    ) -> Float32[np.ndarray, " signals"]:
        """One logistic regression for all words, on those that best match each of these images."""
        signals, labels = [], []
        prior = np.where(self.arrays["is_checked"], 0.02 * np.log(self.arrays["usual"]), -np.inf)
        for (own, pulled), used in zip(self._matches(features, vectors), is_used, strict=True):
            best = np.argsort(-own - prior)[:_WORDS_TO_CALIBRATE]
            signals.append(self._signals(own, pulled, best))
            labels.append(used[best])
        return fit_logistic(np.vstack(signals), np.concatenate(labels))

    def _matches(
        self, features: Vectors, vectors: Vectors
    ) -> Float32[np.ndarray, "images 2 words"]:
        """The cosine with each direction, before and after the model's projections."""
        pairs = zip((features, vectors), self.arrays["means"], strict=True)
        both = namespace(vectors).hstack([embed(*pair, None) for pair in pairs])
        return (both.reshape(2 * len(both), -1) @ self._directions.T).reshape(len(both), 2, -1)

    def _signals(self, own: np.ndarray, pulled: np.ndarray, words: Any = slice(None)) -> np.ndarray:
        """For one image: a constant, its matches, what each word is like, and their products."""
        agreement, usual = self.arrays["agreement"][words], self.arrays["usual"][words]
        spread, typical, length = self.arrays["statistics"][:, words]
        matches = [10 * own[words], 10 * pulled[words], pulled[words] / spread]
        traits = [np.log(usual), np.log(agreement / (1 - agreement)), np.log(length), typical]
        columns = [*matches, *traits, np.log(spread)]
        products = [a * b for n, a in enumerate(columns) for b in columns[max(n, len(matches)) :]]
        return namespace(own).stack([np.ones_like(agreement), *columns, *products], axis=1)

    @cached_property
    def _directions(self) -> Float32[np.ndarray, "words width"]:
        return unit_length(self.arrays["directions"])


@dataclass(frozen=True)
class _WordCosts:
    def start(self, costs: Any) -> tuple[()]:
        return ()

    def step(self, costs: Any, shared: None, state: Any, ids: Any, bonuses: Any) -> Any:
        return state, bonuses - costs.repeat(len(ids) // len(costs), axis=0)


def _with_zero(values: ByWord) -> np.ndarray:
    """In one more column, for the words that it doesn't know and for `NO_WORD`."""
    return namespace(values).pad(values, ((0, 0), (0, 1)))


def _as_matrix(synonyms: np.ndarray) -> "scipy.sparse.csr_array":
    words, places = np.nonzero(synonyms != UNKNOWN)
    entries = np.ones(len(words), np.float32), (words, synonyms[words, places])
    return scipy.sparse.csr_array(entries, (len(synonyms),) * 2)


def _agreement(
    uses: "scipy.sparse.csr_array", alike_uses: "scipy.sparse.csr_array", sizes: np.ndarray
) -> Float32[np.ndarray, " words"]:
    """Among the images with about the usual number of captions. A rare word's is near a third."""
    uses = uses * (sizes >= 0.8 * np.median(sizes))
    agreed = uses.multiply(alike_uses > 1.5).sum(axis=0)
    return ((agreed + 1) / (uses.sum(axis=0) + 3)).astype(np.float32)


def _to_calibrate(training: TrainingSet) -> np.ndarray:
    """Up to a fifth of the photographs, or of the lines of text if there are few photographs."""
    photographs = len(training.vectors) - training.text_lines
    count = photographs if photographs >= _FEWEST_IMAGES else len(training.vectors)
    return np.random.default_rng(0).permutation(count)[: min(count // 5, _MOST_TO_CALIBRATE)]


def _find_names(
    captions: Captions, synonyms: "scipy.sparse.csr_array"
) -> Bool[np.ndarray, " words"]:
    """Nouns, in any language. They often follow an article, or else they often end a caption.

    The same goes for adjectives, but those seldom stand before a function word or the end.
    """
    words, starts, _ = captions
    uses = np.bincount(words, minlength=synonyms.shape[0])

    def share(is_counted: np.ndarray) -> np.ndarray:
        return np.bincount(words, is_counted, len(uses)) / uses.clip(1)

    is_first, is_last = (np.isin(np.arange(len(words)), at) for at in (starts, starts - 1))
    is_article = share(is_first) * uses > _ARTICLE_SHARE * len(starts)
    is_function_word = synonyms.sum(axis=1) == 0
    after_article = np.roll(is_article[words], 1) & ~is_first
    ends_phrase = np.roll(is_function_word[words], -1) | is_last
    ends_caption = synonyms @ (share(is_last) * uses) > _LAST_SHARE * (synonyms @ uses)
    is_placed = (share(after_article) > _AFTER_ARTICLE_SHARE) | ends_caption
    return is_placed & (share(ends_phrase) > _PHRASE_END_SHARE) & ~is_function_word


def _directions(
    words: "scipy.sparse.csr_array",
    is_used: "scipy.sparse.csr_array",
    features: Vectors,
    vectors: Vectors,
) -> Tensors:
    """With each one's spread of matches, its typical match in such spreads, and its length."""
    gram = (words.T @ words).toarray() + _RIDGE * np.eye(words.shape[1], dtype=np.float32)
    found = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), words.T @ features)
    unit = unit_length(found)
    spread = np.sqrt(np.vecdot(unit @ (vectors.T @ vectors), unit) / len(vectors)).clip(1e-3)
    typical = np.vecdot(is_used.T @ vectors, unit) / is_used.sum(axis=0).clip(1) / spread
    statistics = spread, typical, np.linalg.norm(found, axis=1).clip(1e-3)
    return {"directions": as_bytes(found), "statistics": np.array(statistics, np.float32)}
