"""Rerankers that plug-ins register as plain functions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Float

from data_tools.errors import InputError
from data_tools.registry import Registry
from simnet.config.commands import FinetuneConfig
from simnet.config.decoding import SearchConfig
from simnet.parts.candidates import Candidates, Texts
from simnet.parts.roles import CaptionScores, Images, Part, Reranker, TrainingSet


class RerankedImage(NamedTuple):
    """The image whose captions a reranker scores."""

    features: Float[np.ndarray, " width"]
    """Its vector from the model's encoder."""
    source: Any
    """Its path, PIL image or array. It is None if only the features were given."""


RERANKERS = Registry[Callable[[RerankedImage, list[str]], Sequence[float]]]("reranker", {})


class RegisteredReranker(Reranker):
    """A model stores only the function's name."""

    KIND = "registered reranker"

    @classmethod
    def named(cls, names: Sequence[str]) -> dict[str, Part]:
        return {f"reranker-{name}": cls({"name": name}, {}) for name in names}

    @classmethod
    def requested(cls, config: FinetuneConfig, training: TrainingSet) -> dict[str, Part]:
        return cls.named(config.reranker)

    def rerank(self, images: Images, captions: Candidates, search: SearchConfig) -> CaptionScores:
        name, rows = self.config["name"], []
        texts = cast(Texts, captions)
        for features, source, own in zip(images.features, images.sources, texts, strict=True):
            scores = np.asarray(RERANKERS[name](RerankedImage(features, source), list(own)), float)
            if scores.shape != (len(own),) or not np.isfinite(scores).all():
                raise InputError(
                    f"The reranker {name} must return a finite number for each of the "
                    f"{len(own)} captions, not {str(scores)[:80]}."
                )
            rows.append(scores)
        return np.array(rows)

    def shareable(self, is_read_by_decoder: bool) -> "RegisteredReranker":
        return self
