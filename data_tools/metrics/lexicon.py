"""What a data set's captions show of its words: which carry content, and which mean the same.

Both are learned from how the references of one image agree, so they hold for any language. If one
person writes "giraffe", the next nearly always does too, which is not so for "large" or "with".
And people choose between "couch" and "sofa": the two often stand in different references of one
image, and hardly ever in the same one. English has a list of function words, and WordNet too.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float64
from numpy import ndarray
from scipy.sparse import csr_array

from data_tools.metrics.meteor.stemmer import stem
from data_tools.metrics.meteor.word_lists import base_forms, senses

_ENGLISH_FUNCTION_WORDS = """
    a an the this that these those some any each every another other others both all no not n't
    one few several many much more most such very just also too there here
    i you he she it we they me him her us them my your his its our their 's ' 're 'm 've 'll 'd
    itself himself herself themselves who whom whose which what where when how why
    be am is are was were been being have has had having do does did can could will would may might
    and or but nor so if as than then while whilst because though although
    of in on at to by for from with without within into onto upon about over under underneath
    beneath above below up down out off near nearby next beside besides behind between among
    amongst around along alongside across through throughout against toward towards past inside
    outside atop before after during like front top -lrb- -rrb- -lsb- -rsb- &
"""
ENGLISH_FUNCTION_WORDS = frozenset(_ENGLISH_FUNCTION_WORDS.split())

# A word's weight starts from this guess, which counts as much as a few uses of the word.
_USUAL_WEIGHT, _USES_OF_THE_GUESS = 0.35, 3
# A function word is common, and one person's use of it says little about the next one's.
_COMMON_USES, _COMMON_SHARE, _TELLING_LIFT, _TELLING_AGREEMENT = 10, 0.03, 2.5, 0.45
_FUNCTION_SHARE_OF_LONE_CAPTIONS = 0.2
# Near-synonyms stand in different references of several images, far more often than by chance.
_FEWEST_IMAGES, _LEAST_OVERLAP, _LEAST_LIFT, _MOST_TOGETHER = 3, 0.08, 4.0, 0.25
# Outside English, two forms of a word share a beginning and differ in a short ending.
_SHORTEST_BEGINNING, _LONGEST_ENDING = 4, 3


class Lexicon:
    """Words are compared by their terms: stems in English, and the words themselves elsewhere."""

    def __init__(self, images: Sequence[Sequence[Sequence[str]]], is_english: bool) -> None:
        """Learn from each image's tokenised captions."""
        self._is_english = is_english
        self._terms: dict[str, str | None] = {}
        self._alike: dict[str, frozenset[str]] = {}
        captions = [caption for image in images for caption in image]
        words = sorted({word for caption in captions for word in caption})
        terms = {word: term for word in words if (term := self._term_by_spelling(word))}
        vocabulary = sorted(set(terms.values()))
        counts = _Counts(_uses(captions, terms, vocabulary), np.array(list(map(len, images))))

        learned = [] if is_english else np.flatnonzero(counts.find_function_words()).tolist()
        self._function_terms = {vocabulary[place] for place in learned}
        self._weights = dict(zip(vocabulary, counts.weights().tolist(), strict=True))
        self._near_synonyms = defaultdict(set)
        for first, second in counts.find_near_synonyms():
            self._near_synonyms[vocabulary[first]].add(vocabulary[second])
        self._terms_by_key = defaultdict(set)
        for word, term in terms.items():
            for key in self._keys(word):
                self._terms_by_key[key].add(term)

    def term(self, word: str) -> str | None:
        """None for a function word."""
        if word not in self._terms:
            term = self._term_by_spelling(word)
            self._terms[word] = None if term in self._function_terms else term
        return self._terms[word]

    def content(self, tokens: Iterable[str]) -> dict[str, str]:
        """A caption's distinct content terms, each with a word in which it appears."""
        return {term: word for word in tokens if (term := self.term(word))}

    def weight(self, term: str) -> float:
        """From 0 to 1: how surely a second person uses the term if the first one did."""
        return self._weights.get(term, _USUAL_WEIGHT)

    def alike(self, word: str) -> frozenset[str]:
        """The terms that mean the same as a content word, its own among them."""
        if word not in self._alike:
            term = self.term(word) or word
            sharing = (self._terms_by_key.get(key, ()) for key in self._keys(word))
            self._alike[word] = frozenset({term}.union(self._near_synonyms.get(term, ()), *sharing))
        return self._alike[word]

    def _term_by_spelling(self, word: str) -> str | None:
        if not self._is_english:
            return word
        if word in ENGLISH_FUNCTION_WORDS:
            return None
        return stem(next(iter(base_forms(word)), word))

    def _keys(self, word: str) -> Iterable[str]:
        """Words that share a key are alike: a WordNet sense, or else a long beginning."""
        if self._is_english:
            return senses(word)
        shortest = max(_SHORTEST_BEGINNING, len(word) - _LONGEST_ENDING)
        return [word[:length] for length in range(shortest, len(word) + 1)]


def _uses(
    captions: Sequence[Sequence[str]], terms: dict[str, str], vocabulary: Sequence[str]
) -> csr_array:
    """A matrix of captions by terms, with 1 where the caption has the term."""
    places = {term: place for place, term in enumerate(vocabulary)}
    columns = {word: places[term] for word, term in terms.items()}
    rows = [{columns[word] for word in caption if word in columns} for caption in captions]
    entries = np.array([column for row in rows for column in row], np.int64)
    starts = np.cumsum([0, *map(len, rows)])
    return csr_array((np.ones(len(entries)), entries, starts), (len(rows), len(vocabulary)))


class _Counts:
    """How often terms are used, in one caption and in two captions of one image."""

    def __init__(self, uses: csr_array, captions_per_image: ndarray) -> None:
        captions, starts = uses.shape[0], np.cumsum([0, *captions_per_image])
        by_image = csr_array((np.ones(captions), np.arange(captions), starts)) @ uses
        self._uses = uses.sum(axis=0)
        self._shares = self._uses / captions
        self._together = uses.T @ uses
        has_term = by_image.minimum(1)
        self._shared_images = has_term.T @ has_term
        # Pairs of two captions of one image, scaled as if each caption had one partner.
        pairs = (captions_per_image * (captions_per_image - 1)).sum()
        self._has_pairs = pairs > 0
        self._apart = (by_image.T @ by_image - self._together) * (captions / max(pairs, 1))

        # Where a caption has a term: the share of the image's other captions that have it too.
        partners = by_image.T @ (captions_per_image - 1)
        agreeing = (by_image * by_image).sum(axis=0) - self._uses
        self._repeated = agreeing / np.maximum(partners, 1)
        self._compared_uses = by_image.T @ (captions_per_image > 1).astype(float)
        beyond_chance = (self._repeated - self._shares) / np.maximum(1 - self._shares, 1e-9)
        self._agreement = beyond_chance.clip(0, 1)  # Cohen's kappa

    def weights(self) -> Float64[ndarray, " terms"]:
        seen = self._compared_uses
        return (seen * self._agreement + _USES_OF_THE_GUESS * _USUAL_WEIGHT) / (
            seen + _USES_OF_THE_GUESS
        )

    def find_function_words(self) -> Bool[ndarray, " terms"]:
        """With one caption for each image, there is nothing but frequency to go by."""
        is_common = (self._uses >= _COMMON_USES) & (self._shares > _COMMON_SHARE)
        if not self._has_pairs:
            return is_common & (self._shares > _FUNCTION_SHARE_OF_LONE_CAPTIONS)
        says_little = self._repeated < _TELLING_LIFT * self._shares
        return is_common & says_little & (self._agreement < _TELLING_AGREEMENT)

    def find_near_synonyms(self) -> list[tuple[int, int]]:
        """Pairs of terms, each in both orders."""
        first, second = (self._shared_images >= _FEWEST_IMAGES).nonzero()
        if len(first) == 0:
            return []
        apart, together = self._apart[first, second], self._together[first, second]
        chosen = apart > _LEAST_OVERLAP * np.sqrt(self._uses[first] * self._uses[second])
        chosen &= apart > _LEAST_LIFT * self._uses[first] * self._shares[second]
        chosen &= together <= _MOST_TOGETHER * apart
        return list(zip(first[chosen].tolist(), second[chosen].tolist(), strict=True))
