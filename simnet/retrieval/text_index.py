"""The distilled index of a run with `--text`, which also keeps what small groups of lines say.

A regression knows only common phrases, and blurs them. So the lines are put into tight groups of
five or more, and the groups that are nearest to an image predict its phrases as neighbours do.
"""

from functools import cached_property

import numpy as np
import scipy
from jaxtyping import Float, Float32

from data_tools.io.tensor_files import Tensors
from simnet.config.commands import FinetuneConfig
from simnet.parts.arrays import largest, namespace, sums_by_column, unit_length
from simnet.parts.logistic import sigmoid
from simnet.parts.prototypes import Prototypes, as_bytes, tight_groups
from simnet.parts.roles import FEWEST_IMAGES_TO_SHARE, Part, TrainingSet, Vectors
from simnet.retrieval.distilled import (
    FEWEST_LINES_TO_GROUP,
    MOST_PHRASES,
    DistilledIndex,
    linear_map,
)
from simnet.retrieval.neighbours import Kernel, embed, kriging_weights
from simnet.retrieval.phrases import Expected, mean_by_image
from simnet.retrieval.predictor import describe_text

_MOST_LINES = 100_000
_MOST_LISTED = 60_000  # two bytes can number them
# These were chosen on the validation photographs of COCO and Flickr8k.
_AXES, _NEAREST, _KERNEL = 256, 96, Kernel(2.0, 0.3)
_PHOTOGRAPH_PROTOTYPES, _PHOTOGRAPH_WEIGHT = 512, 32
_LEAST_REGRESSION, _MARGIN_SCALE = 0.15, 0.03


class TextIndex(DistilledIndex):
    KIND = "text index"

    @classmethod
    def fit(cls, training: TrainingSet) -> "TextIndex":
        config, arrays, _, phrases = describe_text(training, FEWEST_IMAGES_TO_SHARE, _MOST_LISTED)
        inputs = embed(training.vectors, arrays["mean"], None)
        common = phrases[:, :MOST_PHRASES]
        arrays |= linear_map(inputs, common, training.text_lines, _PHOTOGRAPH_WEIGHT)

        photographs = len(inputs) - training.text_lines
        lines = np.arange(photographs, len(inputs), training.text_lines // _MOST_LINES + 1)
        axes = np.linalg.eigh(inputs[lines].T @ inputs[lines])[1][:, -_AXES:]
        keys = unit_length(inputs @ axes)
        arrays["groups.axes"] = axes.astype(np.float16)
        arrays |= _grouped(keys[lines], phrases[lines])
        if photographs >= FEWEST_IMAGES_TO_SHARE:
            found = Prototypes.fit(keys[:photographs], _PHOTOGRAPH_PROTOTYPES)
            arrays["groups.photographs"] = as_bytes(found.directions)
        return cls(config, arrays).without_unused_words()

    @classmethod
    def requested(cls, config: FinetuneConfig, training: TrainingSet) -> dict[str, Part]:
        has_text = training.text_lines >= FEWEST_LINES_TO_GROUP
        return {"index": cls.fit(training)} if config.index == "distilled" and has_text else {}

    def shareable(self, is_read_by_decoder: bool) -> "TextIndex":
        return self

    def predict_phrases(self, vectors: Vectors, neighbours: int) -> Expected:
        queries = unit_length(self.look(vectors) @ self._floats["groups.axes"])
        grouped, share = self._of_groups(queries).clip(0), self._regression_share(queries)[:, None]
        regressed = super().predict_phrases(vectors, neighbours)
        rare = (0, 0), (0, grouped.shape[1] - regressed.shape[1])
        return (1 - share) * grouped + namespace(queries).pad(share * regressed, rare)

    def _of_groups(self, queries: Vectors) -> Float32[np.ndarray, "images phrases"]:
        xp = namespace(queries)
        nearest, keys = largest(queries @ self._keys.T, _NEAREST), xp.asarray(self._keys)
        pairs = zip(queries, nearest, strict=True)
        weights = xp.stack([kriging_weights(query, keys[own], _KERNEL) for query, own in pairs])
        phrases, values = (xp.asarray(table)[nearest] for table in self._group_phrases)
        flat, width = (len(queries), -1), len(self.phrases.listed.words)
        weighted = values * weights[:, :, None]
        return sums_by_column(phrases.reshape(flat), weighted.reshape(flat), width)

    def _regression_share(self, queries: Vectors) -> Float[np.ndarray, " images"]:
        """Only the regression learns from photographs, so it counts more for an image like them."""
        if not len(photographs := self.arrays.get("groups.photographs", ())):
            return np.full(len(queries), _LEAST_REGRESSION, np.float32)
        to_photographs, to_text = (
            (queries @ keys.T).max(axis=1) for keys in (unit_length(photographs), self._keys)
        )
        is_like_them = sigmoid((to_photographs - to_text) / _MARGIN_SCALE)
        return _LEAST_REGRESSION + (1 - _LEAST_REGRESSION) * is_like_them

    @cached_property
    def _keys(self) -> Float32[np.ndarray, "groups axes"]:
        return unit_length(self.arrays["groups.keys"])

    @cached_property
    def _group_phrases(self) -> list[np.ndarray]:
        """Each group's phrases and their weights, in rows that zeros fill up."""
        sizes = np.diff(self.arrays["groups.starts"])
        is_filled = np.arange(sizes.max(initial=1))[None, :] < sizes[:, None]
        tables = [np.zeros(is_filled.shape, kind) for kind in (np.int32, np.float32)]
        for table, name in zip(tables, ("phrases", "weights"), strict=True):
            table[is_filled] = self.arrays[f"groups.{name}"]
        return tables


def _grouped(keys: Vectors, phrases: "scipy.sparse.csr_array") -> Tensors:
    """Each group's mean key and phrases. A phrase that only one of its lines has is left out."""
    keys, distinct = np.unique(keys, axis=0, return_index=True)  # the mean of copies is the line
    groups = tight_groups(keys)
    order, starts = np.argsort(groups), np.append(0, np.bincount(groups).cumsum())
    phrases = phrases[distinct[order]]
    is_shared = mean_by_image(phrases > 0, starts) * np.diff(starts)[:, None] > 1.5
    means = mean_by_image(phrases, starts).multiply(is_shared).tocsr()
    return {
        "groups.keys": as_bytes(mean_by_image(keys[order], starts)),
        "groups.weights": means.data.astype(np.float16),
        "groups.phrases": means.indices.astype(np.uint16),
        "groups.starts": means.indptr.astype(np.int32),
    }
