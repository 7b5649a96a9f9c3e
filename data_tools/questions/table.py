"""Questions as arrays, in groups that share an image, whose regions are then projected once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from data_tools.text.batching import NO_ITEM, Capacity, make_batches, take
from data_tools.text.vocabulary import NO_WORD, Vocabulary

_LARGEST_GROUP = 16
_SHARE_IN_ONE_GROUP = 0.8  # of the images. Room for more would be mostly padding


@dataclass(frozen=True)
class QuestionTable:
    images: Int[np.ndarray, " groups"]
    questions: Int[np.ndarray, "groups size"]
    """The questions' places in the list that was given, and then `NO_ITEM`."""
    words: Int[np.ndarray, "groups size steps"]

    @classmethod
    def build(
        cls, tokens: Sequence[Sequence[str]], images: Sequence[int], vocabulary: Vocabulary
    ) -> "QuestionTable":
        """Each question is in one group. An image with many has several groups, equally full."""
        numbers = np.array(images, np.int32)
        order = np.argsort(numbers, kind="stable")
        _, starts, counts = np.unique(numbers[order], return_index=True, return_counts=True)
        size = min(_LARGEST_GROUP, int(np.quantile(counts, _SHARE_IN_ONE_GROUP, method="higher")))
        groups = [
            group
            for places in np.split(order, starts[1:])
            for group in np.array_split(places, -(-len(places) // size))
        ]
        questions = np.full((len(groups), size), NO_ITEM, np.int32)
        for row, group in zip(questions, groups, strict=True):
            row[: len(group)] = group
        words = vocabulary.encode(tokens, max(map(len, tokens)))
        return cls(numbers[questions[:, 0]], questions, take(words, questions))

    def batches(self, batch_size: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """Each field for an epoch, as [steps, batch, …]."""
        dealt = make_batches((self.words != NO_WORD).sum(axis=(1, 2)), batch_size, generator)
        return {name: take(array, dealt) for name, array in vars(self).items()}


def capacity_for(words: Int[np.ndarray, "batches *questions steps"]) -> Capacity:
    """Room for any of these batches. It is coarse, since each new answer costs a compilation."""
    most = int((words != NO_WORD).reshape(len(words), -1).sum(axis=1).max())
    unit = max(32, 2 ** (most // 8).bit_length())
    tokens = -(-most // unit) * unit
    return Capacity(tokens, words=tokens)
