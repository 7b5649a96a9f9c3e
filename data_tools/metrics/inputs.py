"""What metrics are given: all that is known of the images, and one system's captions of them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int64
from numpy import ndarray

from data_tools.errors import InputError
from data_tools.metrics.corpus import Comparisons, Corpus, check_length
from data_tools.metrics.frequencies import Frequencies
from data_tools.metrics.lexicon import Lexicon
from data_tools.text.endings import find_dangling_words
from data_tools.text.language import is_english
from data_tools.tokenizer import SPACE_TOKEN, TokenUnit, tokenize

MAX_CHARACTERS = 20_000
# Words are learned from the scored images and from enough training images to make this many.
# More would take longer to read than the scoring takes.
_LEARNED_IMAGES, _FEWEST_TRAINING_IMAGES = 7_000, 2_000

Tokens = list[str]


@dataclass(frozen=True)
class CaptionedImage:
    """One image with the caption to score. All text is as it was written."""

    caption: str
    references: tuple[str, ...]
    """Empty if a folder of images is scored without any."""
    path: Path | None
    """The image file. It is always there for a metric that was registered with `needs_images`."""
    objects: frozenset[str] | None
    """The names of the objects that `evaluate --objects` labels in it. None without that flag."""


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """What captions are scored against. Several systems share one, which prepares it once."""

    references: Mapping[Any, Sequence[str]]
    """The raw references of each image that is scored."""
    unit: TokenUnit
    training: Sequence[Sequence[str]] = ()
    """The raw captions of the training images, from which metrics learn about words."""
    paths: Mapping[Any, Path] = field(default_factory=dict)
    objects: Mapping[Any, frozenset[str]] = field(default_factory=dict)
    frequencies: Frequencies | None = None
    """For CIDEr, in place of those of the references."""

    @cached_property
    def images(self) -> list[Any]:
        """The ids in an order of their own, so that intervals don't depend on the order of rows."""
        return sorted(self.references, key=str)

    @cached_property
    def reference_tokens(self) -> list[list[Tokens]]:
        return [
            [checked_tokens(image, "A reference", text, self.unit) for text in texts]
            for image, texts in ((image, self.references[image]) for image in self.images)
        ]

    @cached_property
    def has_english_words(self) -> bool:
        texts = (text for image in self.images for text in self.references[image])
        return self.unit == "word" and is_english(texts)

    @cached_property
    def lexicon(self) -> Lexicon:
        """Learned from the scored images' references, and from the training captions."""
        _, others = self._training_tokens
        return Lexicon([*self.reference_tokens, *others], self.has_english_words)

    @cached_property
    def dangling_words(self) -> frozenset[str]:
        """Learned from the training captions, or from the references if there are none."""
        scored, others = self._training_tokens
        images = scored + others or self.reference_tokens
        return find_dangling_words((tokens for image in images for tokens in image), self.unit)

    @cached_property
    def _training_tokens(self) -> tuple[list[list[Tokens]], list[list[Tokens]]]:
        """Of the training images that are scored too, and of an even sample of the others."""
        texts = (tuple(self.references[image]) for image in self.images)
        scored = dict(zip(texts, self.reference_tokens, strict=True))
        training = list(map(tuple, self.training))
        others = [image for image in training if image not in scored]
        wanted = max(_LEARNED_IMAGES - len(self.images), _FEWEST_TRAINING_IMAGES)
        places = np.linspace(0, len(others) - 1, min(wanted, len(others)), dtype=int)
        sample = [[scored_tokens(text, self.unit) for text in others[place]] for place in places]
        return [scored[image] for image in training if image in scored], sample


@dataclass(frozen=True, eq=False)
class Submission:
    """One system's captions. Its lists are in the order of `truth.images`."""

    captions: Mapping[Any, str]
    truth: GroundTruth

    @cached_property
    def captioned_images(self) -> list[CaptionedImage]:
        truth = self.truth
        return [
            CaptionedImage(
                self.captions[image],
                tuple(truth.references[image]),
                truth.paths.get(image),
                truth.objects.get(image),
            )
            for image in truth.images
        ]

    @cached_property
    def tokens(self) -> list[Tokens]:
        return [
            checked_tokens(image, "The caption", self.captions[image], self.truth.unit)
            for image in self.truth.images
        ]

    @cached_property
    def corpus(self) -> Corpus:
        """All references, and then all captions."""
        references = [tokens for image in self.truth.reference_tokens for tokens in image]
        return Corpus.index([*references, *self.tokens])

    @cached_property
    def reference_starts(self) -> Int64[ndarray, " images+1"]:
        """Where each image's references begin in the corpus."""
        return np.cumsum([0, *map(len, self.truth.reference_tokens)])

    @property
    def comparisons(self) -> Comparisons:
        starts = self.reference_starts
        captions = starts[-1] + np.arange(len(self.tokens))
        return np.stack([captions, starts[:-1], starts[1:]], axis=1)


def checked_tokens(image: Hashable, role: str, text: str, unit: TokenUnit) -> Tokens:
    """The tokens that are scored. The image and the role name the text in an error."""
    place = f"{role} of image {image!r}"
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"{place} has {len(text):,} characters, and at most {MAX_CHARACTERS:,} can be scored. "
            "Shorten it."
        )
    tokens = scored_tokens(text, unit)
    check_length(tokens, place)
    return tokens


def scored_tokens(text: str, unit: TokenUnit) -> Tokens:
    """The gaps between words are no part of a score on characters."""
    tokens = tokenize(text, unit)
    return [token for token in tokens if token != SPACE_TOKEN] if SPACE_TOKEN in tokens else tokens
