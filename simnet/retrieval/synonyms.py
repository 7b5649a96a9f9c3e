"""Words that say the same thing, so that a caption needs only one: ski and skis, bike and bicycle.

Guidance gives a bonus for each word that an image's captions are likely to use, and would collect
them all. Two words are near-synonyms if they share a stem, or if people choose between them: they
often stand in two captions of one image, and hardly ever in the same caption.
"""

import numpy as np
import scipy
from jaxtyping import Bool, Int

from data_tools.text.vocabulary import UNKNOWN, Vocabulary
from simnet.retrieval.phrases import Captions

MOST_SYNONYMS = 8

# A function word is common, and says little about the image or is often repeated.
_COMMON_SHARE, _TELLING_LIFT, _REPEATED_SHARE = 0.04, 2.2, 0.1
_FEWEST_PAIRS, _LEAST_OVERLAP, _LEAST_LIFT, _MOST_TOGETHER = 30, 0.08, 4.0, 0.04


def find_synonyms(
    captions: Captions, vocabulary: Vocabulary
) -> Int[np.ndarray, "vocabulary synonyms"]:
    """Each word itself, its near-synonyms, and then `UNKNOWN`s. A function word has none."""
    from nltk.stem import PorterStemmer  # it takes a second to load

    words, caption_starts, image_starts = captions
    total, sizes = len(caption_starts) - 1, np.diff(image_starts)
    ones, shape = np.ones(len(words)), (total, len(vocabulary))
    counts = scipy.sparse.csr_array((ones, words, caption_starts), shape, copy=True)
    counts.sum_duplicates()
    uses = counts.minimum(1)
    by_image = scipy.sparse.csr_array((np.ones(total), np.arange(total), image_starts)) @ uses
    share, together = uses.mean(axis=0).clip(1e-9), (uses.T @ uses).tocsr()

    # How often two captions of one image hold the two words, were there as many pairs as captions.
    pairs = (by_image.T @ by_image).tocsr() - together
    apart = pairs * (total / max((sizes * (sizes - 1)).sum(), 1))
    says_little = apart.diagonal() / total < _TELLING_LIFT * share**2
    is_repeated = (counts > 1).mean(axis=0) > _REPEATED_SHARE * share
    is_content: Bool[np.ndarray, " vocabulary"] = ~(
        (share > _COMMON_SHARE) & (says_little | is_repeated)
    )
    is_content[: UNKNOWN + 1] = False

    by_stem: dict[str, list[int]] = {}
    stems = list(map(PorterStemmer().stem, vocabulary.words))
    for number in np.flatnonzero(is_content).tolist():
        by_stem.setdefault(stems[number], []).append(number)
    synonyms = np.full((len(vocabulary), MOST_SYNONYMS), UNKNOWN, np.int32)
    for word in np.flatnonzero(is_content).tolist():
        row = slice(word, word + 1)
        others = pairs[row].toarray()[0] >= _FEWEST_PAIRS
        found, within = (each[row].toarray()[0] / total for each in (apart, together))
        overlap = found / np.sqrt(share * share[word])
        others &= is_content & (overlap > _LEAST_OVERLAP) & (within < _MOST_TOGETHER * found)
        others &= found > _LEAST_LIFT * share * share[word]
        alike = sorted(np.flatnonzero(others).tolist(), key=lambda other: -overlap[other])
        chosen = list(dict.fromkeys([word, *by_stem[stems[word]], *alike]))[:MOST_SYNONYMS]
        synonyms[word, : len(chosen)] = chosen
    return synonyms
