"""Which records count: those that --where keeps, less the flagged ones, and in one language."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from data_tools.datasets.columns import FLAG, LANGUAGE, fields_named, has_name, list_fields
from data_tools.datasets.fields import Field, Keys, Rows, as_text, find_fields, is_set, narrowed
from data_tools.datasets.findings import Findings, enumerate_cases
from data_tools.errors import InputError


def rows_where(rows: Rows, where: Sequence[str], path: Path, findings: Findings) -> Rows:
    """Values for one field are alternatives, and all fields must fit."""
    fields, wanted = find_fields([row for _, row in rows]), defaultdict(set)
    for condition in where:
        name, _, value = condition.partition("=")
        if len(found := fields_named(fields, (), name)) != 1:
            fault = "fits several fields" if found else "names none of the fields"
            raise InputError(
                f"{path}: --where {condition} {fault}:\n{list_fields(found or fields)}"
            )
        wanted[found[0]].add(as_text(value))
    for field, values in wanted.items():
        if not (rows := _kept(rows, field.keys, values.__contains__)):
            counts = Counter(as_text(value)[:40] for value in field.values)
            shown = enumerate_cases([value for value, _ in counts.most_common()], most=8)
            findings.unmatched.append(f"{field.name} is {shown} in {path}")
    return rows


def flags_set(fields: Sequence[Field], captions: Sequence[Field]) -> list[Field]:
    """Fields such as is_rejected that are true for some of these captions."""
    flags = (f for f in fields if has_name(f.keys[-1], FLAG) and _is_about(f, captions))
    return [flag for flag in flags if any(map(is_set, flag.values))]


def without_flagged(rows: Rows, flag: Field) -> Rows:
    return _kept(rows, flag.keys, lambda text: not is_set(text))


def count_languages(fields: Sequence[Field], captions: Sequence[Field], findings: Findings) -> None:
    for field in fields:
        if has_name(field.keys[-1], LANGUAGE) and (_is_about(field, captions) or not field.in_list):
            values = (as_text(value)[:40] for value in field.values if type(value) is not dict)
            findings.languages[field.name].update(filter(None, values))


def check_one_language(where: Sequence[str], data: Path, findings: Findings) -> None:
    """After all files are read, since each may have a language of its own."""
    asked = [condition.partition("=")[0].rpartition(".")[2] for condition in where]
    for name, counts in findings.languages.items():
        languages = {value.replace("_", "-").partition("-")[0] for value in counts}  # as of en-GB
        if len(languages) > 1 and not any(has_name(key, LANGUAGE) for key in asked):
            values = sorted(counts, key=lambda value: (-counts[value], value))
            remedy = f"choose with --where {name}={values[0]}, and repeat the flag to mix them"
            findings.errors[f"{data}: the column {name!r} has several languages ({remedy})"] = (
                values
            )


def _is_about(field: Field, captions: Sequence[Field]) -> bool:
    """Whether it stands beside the captions, or beside something that holds them."""
    return any(caption.is_inside(field.keys[:-1]) for caption in captions)


def _kept(rows: Rows, keys: Keys, accepts: Callable[[str], Any]) -> Rows:
    # Hugging Face stores a list of objects as equally long lists. A list of tags is not one.
    aligned = has_name(keys[-1], (*LANGUAGE, *FLAG))
    narrow = ((number, narrowed(row, keys, accepts, aligned)) for number, row in rows)
    return [(number, row) for number, row in narrow if row is not None]
