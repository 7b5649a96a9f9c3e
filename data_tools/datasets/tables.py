"""CSV and TSV as people and spreadsheets write them, and Kaggle's results.csv for Flickr30k."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from data_tools.datasets.annotations import MAX_CAPTION_CHARACTERS, Annotations, Records
from data_tools.datasets.columns import (
    CAPTION,
    IMAGE,
    choose_fields,
    could_be_caption,
    keys_named,
    names_both_columns,
)
from data_tools.datasets.fields import MAX_COLUMNS, Rows, find_fields
from data_tools.datasets.findings import NoCaptionsError
from data_tools.datasets.image_files import BARE_NAME, CAPTION_NUMBER, IMAGE_SUFFIX, is_image_name
from data_tools.datasets.lines import named_lines, read_lines
from data_tools.datasets.records import DataSource
from data_tools.errors import InputError

_SEPARATORS = ",\t;|"
_HEADER_WITHIN_LINES = 30
_ROWS_SAMPLED = 1000
_FLICKR30K_HEADER = "image_name| comment_number| comment"
_NUMBER_THEN_CAPTION = re.compile(r"\d++\s++(.+)")
_IMAGE_CELL = re.compile(f"{IMAGE_SUFFIX} *[{_SEPARATORS}\n]")
_NAME = re.compile(BARE_NAME)
_IMAGE = re.compile(rf"https?://\S+|[^\t;|]*{IMAGE_SUFFIX}(?:{CAPTION_NUMBER})?\s*")


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    first_row: int
    """The index of the first line below the header."""
    image_key: str | None = None
    """Without a header, the columns' keys are their numbers, and the cells show which is which."""
    caption_key: str | None = None


def read_rows(rows: Iterable[Sequence[object]], annotations: Annotations) -> None:
    """A table whose cells are parted already, as a workbook's are."""
    writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
    writer.writerows(map(_as_text, row) for row in rows)
    read_table(text.getvalue(), annotations)


def _as_text(cell: object) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell)
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else re.sub(r"[\t\r\n]", " ", str(cell))


def read_table(text: str, annotations: Annotations) -> None:
    source, lines = annotations.source, [line + "\n" for line in text.split("\n")]
    readings = _first_rows(lines)
    layout = _usual_header(readings, source) or _without_header(readings, annotations)
    if not layout and (pattern := named_lines(text, annotations)):
        return read_lines(text, pattern, annotations)
    layout = layout or _other_header(lines, readings, annotations)
    rows = _records(lines, layout, annotations)
    annotations.add(Records(rows, "line {}", layout.image_key, layout.caption_key))


def rows_below_header(text: str, annotations: Annotations) -> Rows | None:
    """None unless the text is a table whose header names its images and captions."""
    lines = [line + "\n" for line in text.split("\n")]
    layout = _usual_header(_first_rows(lines), annotations.source)
    return _records(lines, layout, annotations) if layout else None


def _first_rows(lines: list[str]) -> list[_Layout]:
    """Each of the first lines as a header, with each separator that parts it."""
    filled = (index for index, line in enumerate(lines) if line.strip(_SEPARATORS + ' "\n'))
    return [
        _Layout(separator, cells, index + 1)
        for index in islice(filled, _HEADER_WITHIN_LINES)
        for separator in _SEPARATORS
        if len(cells := _cells(lines[index], separator)) > 1
    ]


def _above_the_images(readings: list[_Layout]) -> list[_Layout]:
    """The nearest first, since a title can look like a header. In a row, a caption can too."""
    for reading in readings:
        if _has_image(reading.header):
            return [each for each in reversed(readings) if each.first_row < reading.first_row]
    return readings


def _usual_header(readings: list[_Layout], source: DataSource) -> _Layout | None:
    above = _above_the_images(readings)
    return next((each for each in above if names_both_columns(each.header, source)), None)


def _without_header(readings: list[_Layout], annotations: Annotations) -> _Layout | None:
    """If the first row has an image, the columns' numbers are their keys."""
    source = annotations.source
    for first in (each for each in readings if each.first_row == readings[0].first_row):
        rows = [each.header for each in readings if each.separator == first.separator]
        width = Counter(map(len, rows)).most_common(1)[0][0]
        padded = ([*row, *[""] * width][:width] for row in rows)
        columns = dict(enumerate(zip(*padded, strict=True), start=1))
        images = [n for n in columns if _IMAGE.fullmatch(columns[n][0])]
        images = images or ([1] if _are_names(columns[1], annotations) else [])
        if source.image_column:
            images = [n for n in columns if str(n) == source.image_column]
        if images and 2 * len(rows) > len({each.first_row for each in readings}):
            others = (n for n in columns if n != images[0])
            texts = [n for n in others if 2 * sum(map(could_be_caption, columns[n])) >= len(rows)]
            keys, caption = list(map(str, columns)), str(texts[0]) if len(texts) == 1 else None
            if texts:
                return _Layout(first.separator, keys, first.first_row - 1, str(images[0]), caption)
    return None


def _are_names(cells: Sequence[str], annotations: Annotations) -> bool:
    """Without suffixes, only its looks tell the first row from a header with names of its own."""
    is_data = (
        cells[0] in cells[1:] or re.search(r"\d", cells[0]) or annotations.images.has(cells[0])
    )
    return bool(is_data and all(map(_NAME.fullmatch, cells)) and not _has_image(cells))


def _other_header(lines: list[str], readings: list[_Layout], annotations: Annotations) -> _Layout:
    """One whose names are unusual, or whose cells hold the fields. Otherwise the user is asked."""
    source, path = annotations.source, annotations.path
    if not (above := _above_the_images(readings)):
        first = next((line.strip() for line in lines if line.strip()), "")
        raise NoCaptionsError(
            f"{path}: no header was found, and lines such as {first[:60]!r} are not an image's "
            "name and its caption. Write a table that starts with the line 'image,caption'."
        )
    named = [each for each in above if keys_named(each.header, IMAGE, source.image_column)]
    layout = max(named or above, key=lambda each: len(each.header))
    # A sample first, since this file may be large and hold no captions.
    keys, rows = _keys(layout, path), _rows(lines, layout, annotations.part(path))
    sample = [dict(zip(keys, cells, strict=False)) for _, cells in islice(rows, _ROWS_SAMPLED)]
    choose_fields(find_fields(sample), source, f"{path} (without a header, give numbers)")
    return layout


def _records(lines: list[str], layout: _Layout, annotations: Annotations) -> Rows:
    keys = _keys(layout, annotations.path)
    captions = keys_named(keys, CAPTION, annotations.source.caption_column or layout.caption_key)
    rows = _mended(lines, layout, [keys.index(key) for key in captions], annotations)
    return [(line, dict(zip(keys, cells, strict=False))) for line, cells in rows]


def _keys(layout: _Layout, path: Path) -> list[str]:
    """A name that is repeated gets its column's number."""
    if len(layout.header) > MAX_COLUMNS:
        raise InputError(
            f"{path}, line {layout.first_row}: past the limit of {MAX_COLUMNS:,} columns. "
            "Keep those with the images, the captions and the splits."
        )
    names = [name.strip() for name in layout.header]
    return [f"{name} ({n + 1})" if name in names[:n] else name for n, name in enumerate(names)]


def _cells(line: str, separator: str) -> list[str]:
    """One line's cells, without the empty ones that spreadsheets leave at the end."""
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _has_image(cells: Sequence[str]) -> bool:
    return any(map(is_image_name, cells))


def _rows(
    lines: list[str], layout: _Layout, annotations: Annotations
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells."""
    # Unless a spreadsheet saved it again, quotation marks in Flickr30k's file are its captions'.
    is_flickr30k = lines[layout.first_row - 1].startswith(_FLICKR30K_HEADER)
    is_quoted = not is_flickr30k or any('|" ' in line for line in lines)
    reader = csv.reader(
        lines[layout.first_row :],
        delimiter=layout.separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
    )
    start, header = layout.first_row, _bare("".join(layout.header))
    longest = len(header) + 4 * len(layout.header)  # with spaces around its cells
    try:
        for cells in reader:
            end = layout.first_row + reader.line_num
            # A spreadsheet that expects another separator saves a whole row as one quoted cell.
            if len(cells) == 1 and _has_image(inner := _cells(cells[0], layout.separator)):
                cells = inner
            content = "".join(cells)
            if "\n" in content and _has_stray_quote(lines[start:end], cells, layout.separator):
                fault = "a quotation mark is never closed (close it, or remove it)"
                annotations.refuse(fault, f"line {start + 1}")
            # Files that were joined repeat the header.
            elif content.strip() and (len(content) > longest or _bare(content) != header):
                yield start + 1, cells
            start = end
    except csv.Error as error:
        raise InputError(
            f"{annotations.path}, line {start + 1}: a cell is far past the limit of "
            f"{MAX_CAPTION_CHARACTERS:,} characters. Is a quotation mark never closed?"
        ) from error


def _bare(text: str) -> str:
    return text.replace(" ", "").lstrip("\ufeff").lower()


def _has_stray_quote(lines: list[str], cells: list[str], separator: str) -> bool:
    """Whether a cell that spans lines has swallowed other rows, or the end of the file."""
    if any("\n" in cell and _IMAGE_CELL.search(cell) for cell in cells):
        return True
    trimmed = [line.rstrip(" \n") + "\n" for line in lines]
    try:
        list(csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return False


def _mended(
    lines: list[str], layout: _Layout, captions: list[int], annotations: Annotations
) -> Iterator[tuple[int, list[str]]]:
    """The rows, each as wide as the header. `captions` has the indices of their columns."""
    rows = list(_rows(lines, layout, annotations))
    width, separator = len(layout.header), layout.separator
    usual_width = min((len(cells) for _, cells in rows), default=0)
    last = captions[-1] if captions else 0
    is_spaced = not layout.image_key and ", " in lines[layout.first_row - 1]
    may_be_cut = captions and last + 1 < width and separator == "," and not is_spaced
    follows_number = last and "number" in layout.header[last - 1].lower()
    for number, cells in rows:
        if len(cells) == width and not may_be_cut and cells[last].strip():
            yield number, cells
            continue
        line, place = lines[number - 1], f"line {number}"
        if len(cells) > width and (
            "".join(cells[width:]).strip() or (captions != [width - 1] and len(cells) > usual_width)
        ):
            *leading, rest = line.split(separator, width - 1)
            is_quoted = rest.lstrip().startswith('"') or any(p.count('"') % 2 for p in leading)
            if captions == [width - 1] and not is_quoted and "\n" not in "".join(cells):
                fault = f"a {separator!r} outside quotation marks is read as part of the caption"
                annotations.warn(fault, place)
                cells = [*cells[:last], rest.rstrip(separator + " \n")]
            else:
                remedy = f"name each column, and quote a caption that holds {separator!r}"
                annotations.refuse(f"a row has more cells than the header ({remedy})", place)
        cells += [""] * (width - len(cells))
        # One row of Flickr30k's results.csv has its caption stuck to its number.
        is_empty = follows_number and not cells[last].strip()
        if is_empty and (joined := _NUMBER_THEN_CAPTION.fullmatch(cells[last - 1].strip())):
            annotations.warn("a missing separator before the caption was supplied", place)
            cells[last] = joined[1]
        # The comma after the caption has a space, as in prose, unlike those before it.
        if may_be_cut and cells[last + 1] and line.startswith(",".join(cells[: last + 1]) + ", "):
            annotations.warn(
                "a caption seems cut at a comma (if so, put it in quotation marks)", place
            )
        yield number, cells
