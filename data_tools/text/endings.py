"""Which words can end a caption, learned from captions in any language."""

from collections import Counter
from collections.abc import Iterable, Sequence

from data_tools.tokenizer import TokenUnit

# A word can't end a caption if it does so less often than this share of what chance would give.
# One character may be the last of many words, so few of those are ruled out.
_SHARE_OF_CHANCE = {"word": 0.3, "character": 0.03}
# A subject such as "man" mostly stands early, which says little about whether it can stand last.
_WEIGHT_OF_EARLY_USE = 0.1
_ASSUMED_ENDINGS = 0.25  # so that a word with only a few uses is never ruled out
# A search piles its captions on any word that is only just allowed, and other captions may put
# that word over the line. To pass over an ending costs it little, so it keeps well clear.
SEARCH_MARGIN = 2.0


def find_dangling_words(
    captions: Iterable[Sequence[str]], unit: TokenUnit = "word", margin: float = 1.0
) -> frozenset[str]:
    """The tokens that are common and hardly ever last, such as "a", "with" and "einem"."""
    early, late, last = Counter[str](), Counter[str](), Counter[str]()
    for tokens in captions:
        middle = len(tokens) // 2
        early.update(tokens[:middle])
        late.update(tokens[middle:])
        last.update(tokens[-1:])
    uses = {word: late[word] + _WEIGHT_OF_EARLY_USE * early[word] for word in early | late}
    least = margin * _SHARE_OF_CHANCE[unit] * last.total() / max(sum(uses.values()), 1)
    return frozenset(word for word in uses if last[word] + _ASSUMED_ENDINGS < least * uses[word])


def count_dangling(captions: Iterable[Sequence[str]], dangling_words: frozenset[str]) -> int:
    return sum(bool(tokens) and tokens[-1] in dangling_words for tokens in captions)
