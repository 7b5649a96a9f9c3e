"""Choosing the fields that hold the images and the captions, or asking the user to."""

import re
import shlex
from collections.abc import Iterable, Sequence
from functools import lru_cache

from data_tools.datasets.fields import Field, Keys
from data_tools.datasets.findings import NoCaptionsError
from data_tools.datasets.image_files import is_image_name
from data_tools.datasets.records import DataSource
from data_tools.datasets.splits import as_split
from data_tools.errors import InputError

# Patterns for names in lower case without separators, the most telling first.
Names = tuple[str, ...]
IMAGE: Names = (
    r"(image|img|photo|picture)s?(file)?(name|path)?|file(name)?s?",
    r"(file)?path",
    r"(image|img|photo|picture)(id|url)",
)
CAPTION: Names = (
    r"(image)?captions?(text)?\d*",
    r"(text|txt|comment|description|sentence|reference|alttext|raw)s?\d*",
    r"conversations?|messages",
)
ID: Names = (r"imageid", r"(img|photo|picture|coco)id", r"id")
SPLIT: Names = (r"split(name)?", r"subset|partition")
FLAG: Names = (r"(is|was)?(rejected|precanned|spam|discarded|cancell?ed)",)
LANGUAGE: Names = (r"(caption|text)?lang(uage)?(code|id)?",)

_CANDIDATES_SHOWN = 8


def keys_named(keys: Iterable[str], names: Names, wanted: str | None = None) -> list[str]:
    """The keys that fit best: those that the user asks for, or else those with a usual name."""
    return [each[0] for each in _best(tuple((key,) for key in keys), names, wanted)]


def fields_named(
    fields: Sequence[Field], names: Names, wanted: str | None = None, inside: Keys = ()
) -> list[Field]:
    """As `keys_named`, at any depth. `wanted` may leave off the start of a field's name."""
    by_keys = {field.keys[len(inside) :]: field for field in fields if field.is_inside(inside)}
    return [by_keys[keys] for keys in _best(tuple(by_keys), names, wanted)]


def names_both_columns(header: Iterable[str], source: DataSource) -> bool:
    return bool(
        keys_named(header, IMAGE, source.image_column)
        and keys_named(header, CAPTION, source.caption_column)
    )


def has_name(key: str, names: Names) -> bool:
    return bool(keys_named([key], names))


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def could_be_caption(cell: object) -> bool:
    """Lists of images have numbers, splits and other images beside their names."""
    if not isinstance(cell, str) or as_split(cell) or (is_image_name(cell) and " " not in cell):
        return False
    return re.search(r"(?![eE][-+]?\d)[^\W\d_]", cell) is not None  # a letter, but not that of 1e3


def is_turn(value: object) -> bool:
    """Whether it is a turn of a conversation, or a question with its answer."""
    return isinstance(value, dict) and bool(
        "assistant" in value
        or (value.keys() & {"from", "role"} and value.keys() & {"value", "content"})
    )


def choose_fields(
    fields: Sequence[Field],
    source: DataSource,
    place: str,
    image_key: str | None = None,
    caption_key: str | None = None,
) -> tuple[list[Field], list[Field]]:
    """Those with the images, and those with the captions. Flags come before the keys."""
    images, image_ties = _choose(fields, IMAGE, source.image_column or image_key)
    captions, caption_ties = _choose(fields, CAPTION, source.caption_column or caption_key)
    if {field.keys for field in images} & {field.keys for field in captions}:
        raise InputError(f"{place}: --image-column and --caption-column must be two fields.")
    if images and captions:
        return images, captions

    leaves = [field for field in fields if field.sample and not field.has_objects]
    lines, command = [], ["simnet", "check", *_source_flags(source)]
    for flag, wanted, chosen, ties, rank in (
        ("--image-column", source.image_column, images, image_ties, _unlike_images),
        ("--caption-column", source.caption_column, captions, caption_ties, _unlike_captions),
    ):
        if chosen:
            command += [flag, wanted] if wanted else []
            continue
        doubt = f"There is no text under {wanted!r}." if wanted else "No field has a usual name."
        candidates = ties or sorted(leaves, key=rank)
        lines += [f"{'Several fields fit.' if ties else doubt} Choose one with {flag}:"]
        lines.append(list_fields(candidates))
        command += [flag, candidates[0].name[:80] if candidates else "NAME"]
    message = "\n".join([*lines, f"For example: {shlex.join(command)}"])
    is_named = (images or image_ties) and (captions or caption_ties)
    raise (InputError if is_named else NoCaptionsError)(f"{place}: {message}")


def _unlike_images(field: Field) -> tuple[bool, ...]:
    text, has_id = str(field.sample[0]), re.search("(?i)id$|key$|name$", field.name)
    return not is_image_name(text), " " in text, not has_id, field.in_list


def _unlike_captions(field: Field) -> tuple[bool, ...]:
    return not could_be_caption(field.sample[0]), " " not in str(field.sample[0])


def list_fields(fields: Sequence[Field]) -> str:
    """A line for each, with a sample of it."""
    lines = [f"  {f.name[:80]}: {str(f.sample[0])[:60]!r}" for f in fields if f.sample]
    if (hidden := len(lines) - _CANDIDATES_SHOWN) > 0:
        lines[_CANDIDATES_SHOWN:] = [f"  and {hidden:,} more"]
    return "\n".join(lines)


def _choose(
    fields: Sequence[Field], names: Names, wanted: str | None, inside: Keys = ()
) -> tuple[list[Field], list[Field]]:
    """The fields to read or, if that is unclear, those among which the user must choose."""
    inner_names = (*names, "url|name") if inside and names is IMAGE else names
    best = fields_named(fields, inner_names, wanted, inside)
    if names is CAPTION:  # of a conversation, only the answers are read
        chats = [field for field in fields if any(map(is_turn, field.sample))]
        if whole := [chat for chat in chats if any(field.is_inside(chat.keys) for field in best)]:
            best = whole
    if not _is_numbered_series(best) and any(_meets(field, best) for field in best):
        return [], best
    for field in fields if best and not wanted else ():  # some records may call it otherwise
        is_beside = field.keys[:-1] == best[0].keys[:-1] and field not in best
        if is_beside and has_name(field.keys[-1], names) and not _meets(field, best):
            best.append(field)
    chosen = []
    for field in best:
        if field.has_objects and not any(map(is_turn, field.sample)):
            inner, ties = _choose(fields, names, None, field.keys)
            if not inner:
                return [], ties
            chosen += inner
            if set(map(type, field.values)) == {dict}:
                continue
        chosen.append(field)
    return chosen, []


def _meets(field: Field, others: Sequence[Field]) -> bool:
    """Whether a record may have both this field and one of the others."""
    return any(
        other.owners is not field.owners
        or any(field.keys[-1] in owner and other.keys[-1] in owner for owner in field.owners)
        for other in others
        if other is not field
    )


def _is_numbered_series(fields: Sequence[Field]) -> bool:
    """Whether these are such as caption_1 to caption_5, which all hold captions."""
    names = {(field.keys[:-1], plain(field.keys[-1].partition("(")[0])) for field in fields}
    stems = {(above, name.rstrip("0123456789")) for above, name in names}
    return len(names) == len(fields) and len(stems) == 1


@lru_cache(256)  # records repeat their keys
def _best(fields: tuple[Keys, ...], names: Names, wanted: str | None) -> list[Keys]:
    if wanted is not None:
        for skipped in (range(1), range(1, max(map(len, fields), default=0))):
            for spell in (str.strip, plain):
                found = [
                    keys
                    for keys in fields
                    if any(keys[n:] and spell(".".join(keys[n:])) == spell(wanted) for n in skipped)
                ]
                if found:
                    return found
        return []
    for depth in sorted(set(map(len, fields))):
        # Deeper down, a name such as "description" is as likely to be a label's.
        for pattern in names if depth == 1 else names[:1]:
            level = (keys for keys in fields if len(keys) == depth)
            # A remark may follow the name, as in "Caption (English)".
            if found := [k for k in level if re.fullmatch(pattern, plain(k[-1].partition("(")[0]))]:
                return found
    return []


def _source_flags(source: DataSource) -> list[str]:
    flags = ["--data", str(source.data)]
    flags += ["--images", str(source.images)] if source.images else []
    flags += ["--encoding", source.encoding] if source.encoding != DataSource.encoding else []
    return flags + [word for condition in source.where for word in ("--where", condition)]
