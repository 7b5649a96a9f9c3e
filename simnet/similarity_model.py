"""A saved model's sense of which photographs mean the same."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float, Float32

from data_tools.errors import InputError
from data_tools.io.progress import warn
from simnet import runtime
from simnet.config.files import SHIPPED
from simnet.encoders.loading import Encoder
from simnet.encoders.streaming import Source, encode_each, is_one_picture
from simnet.parts.model import Model
from simnet.parts.roles import Similarity
from simnet.retrieval.neighbours import embed
from simnet.saved.features import checked_rows, checkpoint_for
from simnet.saved.models import read_model

_IMAGES_AT_A_TIME = 256


class SimilarityModel:
    """Compares photographs by what their captions would say. They need no captions."""

    def __init__(
        self, saved: Model, encoder_weights: Path | None, precision: runtime.Precision
    ) -> None:
        self._saved, self._encoder_weights, self._precision = saved, encoder_weights, precision
        if not saved.playing(Similarity):
            warn(
                f"{saved.folder} has no index of similar images, so they are compared by looks "
                "alone. `simnet pretrain` makes one by default."
            )

    @classmethod
    def load(
        cls,
        folder: Path | str = SHIPPED,
        *,
        encoder_weights: Path | str | None = None,
        precision: Literal["auto", "float32", "bfloat16"] = "auto",
    ) -> "SimilarityModel":
        """Open what `pretrain` or `finetune` wrote, or the shipped model."""
        saved = read_model(Path(folder))
        weights = None if encoder_weights is None else Path(encoder_weights)
        return cls(saved, weights, runtime.start(runtime.RuntimeConfig(precision)))

    def embed(self, images: Source | Sequence[Source]) -> Float32[np.ndarray, "*images width"]:
        """A vector for one picture, or a row for each in a list. Dot products are similarities."""
        if is_one_picture(images):
            return self.embed([images])[0]  # type: ignore[list-item]
        rows = []
        for outcome in self.stream(list(images)):  # type: ignore[arg-type]
            if isinstance(outcome, InputError):
                raise outcome
            rows.append(outcome)
        return np.array(rows, np.float32)

    def similarity(
        self, first: Source | Sequence[Source], second: Source | Sequence[Source]
    ) -> float | np.ndarray:
        """A number for two pictures, and an array for lists. Higher means more alike."""
        products = self.embed(first) @ self.embed(second).T
        return products if np.ndim(products) else float(products)

    def embed_features(
        self, features: Float[np.ndarray, "images width"]
    ) -> Float32[np.ndarray, "images _"]:
        """As `embed`, from features that the model's encoder made earlier."""
        vectors = self._saved.see(checked_rows(self._saved, features)).vectors
        for part in self._saved.playing(Similarity).values():
            return part.embed(vectors).astype(np.float32)
        mean = self._saved.weights.get("feature_mean", np.zeros(vectors.shape[1], np.float32))
        return embed(vectors, mean, None)

    def stream(self, images: Sequence[Source]) -> Iterator[np.ndarray | InputError]:
        """Yield each picture's vector in order, or the error that says why it has none."""
        encoded = encode_each(self._encoder, images)
        while group := list(islice(encoded, _IMAGES_AT_A_TIME)):
            readable = [each.vectors for each in group if not isinstance(each, InputError)]
            vectors = iter(self.embed_features(np.array(readable)) if readable else ())
            yield from (each if isinstance(each, InputError) else next(vectors) for each in group)

    @cached_property
    def _encoder(self) -> Encoder:
        return checkpoint_for(self._saved, self._encoder_weights).load(self._precision)
