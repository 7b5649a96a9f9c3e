"""The images and captions in a table's cell or a JSON value: one, a list, objects or a chat."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from data_tools.datasets.columns import caption_keys, flag_keys, image_keys

Remark = Literal["flagged", "later answer", "broken list"] | None

_MAX_LIST_CHARACTERS = 200_000
_LIST = re.compile(r"""(?s)[\[(]\s*+(?:u?['"{].*)?[\])]""")
_ITEM = re.compile(r"""(?s)('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\})(\s++(?=['"{]))?|['"].*""")
_LIKE_A_LIST = re.compile(r"""(?s)\s*+\[\s*+['"‘’“”].*?['"‘’“”][\s,]++['"‘’“”]""")
_ANSWERING = ("gpt", "assistant", "model", "bot")


class StoredImage(NamedTuple):
    """An image whose file the reader knows."""

    name: str
    file: Path
    digest: str | None = None


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("true", "1", "1.0", "yes")


def images_in(cell: object) -> Sequence[object]:
    """Several images in one record share its captions."""
    if type(cell) is str and "[" not in cell:
        return (cell,)
    return [_only(item, image_keys) for item in _items(cell)] or [None]


def captions_in(cell: object) -> Iterator[tuple[object, Remark]]:
    """What is not text is passed on, for the caller to refuse."""
    items = _items(cell)
    if any(_role(item) for item in items):
        answers = [_spoken(item) for item in items if _role(item) in _ANSWERING] or [None]
        yield from ((text, "later answer" if turn else None) for turn, text in enumerate(answers))
        return
    if items == [cell] and isinstance(cell, str) and _LIKE_A_LIST.match(cell):
        yield cell, "broken list"
        return
    for item in items:
        is_flagged = isinstance(item, dict) and any(is_set(item[key]) for key in flag_keys(item))
        yield _only(item, caption_keys), "flagged" if is_flagged else None


def images_in_conversation(turns: object) -> list[object]:
    """Some trainers name the image in a message, beside its text."""
    contents = (turn.get("content") for turn in _items(turns) if isinstance(turn, dict))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return [part["image"] for part in parts if isinstance(part, dict) and part.get("image")]


def _items(cell: object) -> list[object]:
    if isinstance(cell, str) and len(cell) <= _MAX_LIST_CHARACTERS:
        cell = _written_list(cell)
    return cell if isinstance(cell, list) else [cell]


def _written_list(text: str) -> object:
    """A list as JSON, Python or NumPy writes it, or else the text itself."""
    if not (written := _LIST.fullmatch(text.strip())):
        return text
    with suppress(ValueError, RecursionError):
        return json.loads(written[0], strict=False)
    # NumPy writes no commas, and Python's parser would glue such items into one.
    parted = _ITEM.sub(lambda item: f"{item[1]}," if item[2] else item[0], written[0])
    errors = SyntaxError, ValueError, TypeError, RecursionError, MemoryError
    with suppress(*errors), warnings.catch_warnings(action="ignore"):
        if isinstance(items := ast.literal_eval(parted), list | tuple):
            return list(items)
    return text


def _only(item: object, keys_of: Any) -> object:
    """From an object, the value of the one key that fits."""
    if isinstance(item, dict) and len(keys := keys_of(item)) == 1:
        return item[keys[0]]
    return item


def _role(item: object) -> str | None:
    if not isinstance(item, dict):
        return None
    if "assistant" in item:  # a question and its answer in one object
        return "assistant"
    role = item.get("from") or item.get("role")
    return str(role).lower() if role and item.keys() & {"value", "content"} else None


def _spoken(turn: Any) -> object:
    content = turn.get("assistant") or turn.get("value") or turn.get("content")
    if not isinstance(content, list):
        return content
    parts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return " ".join(part for part in parts if isinstance(part, str))
