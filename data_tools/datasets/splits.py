"""The names of splits, and seeded splits for data that has none."""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence

from data_tools.datasets.copies import first_names
from data_tools.datasets.records import Split

SPLIT_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
HELD_OUT_SHARE = 0.1
HELD_OUT_IMAGES = 5_000  # as in Karpathy's COCO splits; more would only make validation slow

_PADDING = "set|data|split|list|ids|names|files|images?|imgs?|photos|pics"
_JUST_A_SPLIT = re.compile(
    rf"(?:(?:{_PADDING})[ _-]?)?({'|'.join(SPLIT_SPELLINGS)})(?:[ _-]?(?:{_PADDING}|20\d\d))*"
)


def as_split(value: object) -> Split | None:
    if not isinstance(value, str):
        return None
    return SPLIT_SPELLINGS.get(value) or SPLIT_SPELLINGS.get(value.strip().lower())


def split_called(name: str) -> Split | None:
    """The split whose name this is and little more, as `val2017` and `test_images` are."""
    found = _JUST_A_SPLIT.fullmatch(name.lower())
    return SPLIT_SPELLINGS[found[1]] if found else None


def split_in_name(name: str) -> Split | None:
    """The one split that a name mentions, as in `captions_val2017`, `devImages` or `8ktest`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", re.sub(r"(?<=\d)[kK]", " ", name))
    splits = {split for word in words if (split := split_called(word))}
    return splits.pop() if len(splits) == 1 else None


def seeded_splits(
    names: Collection[str],
    seed: int,
    *,
    with_test: bool = True,
    copies: Iterable[Sequence[str]] = (),
) -> dict[str, Split]:
    """Hold out about a tenth of the images for validation, and another tenth for testing.

    Each image draws a number from its own name, so adding or losing others doesn't move a training
    image into the test set. Only a small set, whose draws can be lopsided, is evened out.
    Each group of `copies` draws as one image.
    """
    firsts = first_names(copies)
    draws = {name: _draw(name, seed) for name in names if firsts.get(name, name) == name}
    ranked = sorted(sorted(draws), key=draws.__getitem__)
    share = min(HELD_OUT_SHARE, HELD_OUT_IMAGES / max(len(ranked), 1))
    expected = share * len(ranked)

    def evened_out(count: int) -> int:
        return max(1, int(expected / 2), min(count, int(expected * 2)))

    splits: dict[str, Split] = dict.fromkeys(ranked, "train")
    if len(ranked) >= 2:
        count = evened_out(sum(draw < share for draw in draws.values()))
        splits.update(dict.fromkeys(ranked[:count], "val"))
    if len(ranked) >= 3 and with_test:
        count = evened_out(sum(draw >= 1 - share for draw in draws.values()))
        splits.update(dict.fromkeys(ranked[-count:], "test"))
    return splits | {name: splits[first] for name, first in firsts.items()}


def _draw(name: str, seed: int) -> float:
    digest = hashlib.sha256(f"{seed}/{name}".encode()).digest()
    return int.from_bytes(digest[:6], "big") / 2**48
