"""CSV and TSV as people and spreadsheets write them, and Kaggle's results.csv for Flickr30k."""

import ast
import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from data_tools.datasets.annotations import MAX_CAPTION_CHARACTERS, Annotations
from data_tools.datasets.columns import Columns, choose_columns, names_both_columns
from data_tools.datasets.records import DataSource
from data_tools.errors import InputError
from data_tools.io.images import IMAGE_SUFFIXES

MAX_COLUMNS = 1_000

_SEPARATORS = ",\t;|"
_HEADER_WITHIN_LINES = 30
_FLICKR30K_HEADER = "image_name| comment_number| comment"
_NUMBER_THEN_CAPTION = re.compile(r"\d++\s++(.+)")
_IMAGE_CELL = re.compile(f"(?i)({'|'.join(map(re.escape, IMAGE_SUFFIXES))}) *[{_SEPARATORS}\n]")


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    columns: Columns
    first_row: int
    """The index of the first line below the header."""
    quoted: bool = True
    spaced: bool = False
    """Whether the header has a space after its separators."""


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(text: str, annotations: Annotations, source: DataSource) -> None:
    lines = [line + "\n" for line in text.split("\n")]
    layout = _find_layout(lines, annotations, source)
    if len(layout.header) > MAX_COLUMNS:
        raise InputError(
            f"{annotations.path}, line {layout.first_row}: past the limit of {MAX_COLUMNS:,} "
            "columns. Keep those with the images, the captions and the splits."
        )
    rows = list(_rows(lines, layout, annotations))
    usual_width = min((len(row.cells) for row in rows), default=0)
    columns = layout.columns
    for line, cells in rows:
        place = f"line {line}"
        if len(cells) > len(layout.header):
            cells = _rejoin(cells, lines[line - 1], usual_width, layout, annotations, place)
        cells += [""] * (len(layout.header) - len(cells))
        _part_number_from_caption(cells, layout, annotations, place)
        if _seems_cut(cells, lines[line - 1], layout):
            fault = "a caption seems cut at a comma (if so, put it in quotation marks)"
            annotations.warn(fault, place)
        split = None if columns.split is None else cells[columns.split]
        entry = annotations.add_image(place, cells[columns.image], split)
        filled = [cells[index] for index in columns.captions if cells[index].strip()]
        for cell in filled or [""]:
            for caption in _captions_in(cell):
                annotations.add_caption(place, entry, caption)


def _find_layout(lines: list[str], annotations: Annotations, source: DataSource) -> _Layout:
    """Find the header below any title, and with it the separator."""
    filled = (index for index, line in enumerate(lines) if line.strip(_SEPARATORS + ' "\n'))
    readings = [
        (index, separator, _cells(lines[index], separator))
        for index in islice(filled, _HEADER_WITHIN_LINES)
        for separator in _SEPARATORS
    ]
    # A header lies above the first image: in the rows, a caption can be the word "text".
    first_image = next((index for index, _, cells in readings if _has_image(cells)), len(lines))
    above = [reading for reading in readings if reading[0] < first_image and len(reading[2]) > 1]
    # A title can look like a header, as in "Photos, captions". The true one is nearer the images.
    for index, separator, header in reversed(above) if first_image < len(lines) else above:
        if names_both_columns(header, source):
            columns = choose_columns(header, source, f"{annotations.path}, line {index + 1}")
            # Unless a spreadsheet saved it again, quotation marks in that file are its captions'.
            is_flickr30k = lines[index].startswith(_FLICKR30K_HEADER)
            quoted = not is_flickr30k or any('|" ' in line for line in lines)
            spaced = f"{separator} " in lines[index]
            return _Layout(separator, header, columns, index + 1, quoted, spaced)

    if above:  # a header with names of its own: have them listed, with the flags
        index, _, header = max(above, key=lambda reading: (len(reading[2]), reading[0]))
        choose_columns(header, source, f"{annotations.path}, line {index + 1}")
    if not (source.image_column or source.caption_column):
        for separator in _SEPARATORS:
            table = [cells for i, by, cells in readings if by == separator and i >= first_image]
            widths = Counter(len(cells) for cells in table)
            if table and widths.most_common(1)[0][0] == 2 and _has_image(table[0][:1]):
                return _Layout(separator, ["image", "caption"], Columns(0, (1,)), first_image)
    raise InputError(
        f"{annotations.path}: no header was found. Start the file with a line such as "
        "'image,caption', or name its columns with --image-column and --caption-column."
    )


def _cells(line: str, separator: str) -> list[str]:
    """One line's cells, without the empty ones that spreadsheets leave at the end."""
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _has_image(cells: list[str]) -> bool:
    return any(cell.strip().lower().endswith(IMAGE_SUFFIXES) for cell in cells)


def _rows(lines: list[str], layout: _Layout, annotations: Annotations) -> Iterator[_Row]:
    reader = csv.reader(
        lines[layout.first_row :],
        delimiter=layout.separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
    )
    start, header = layout.first_row, _bare("".join(layout.header))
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
            elif content.strip() and _bare(content) != header:  # joined files repeat the header
                yield _Row(start + 1, cells)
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


def _rejoin(
    cells: list[str],
    line: str,
    usual_width: int,
    layout: _Layout,
    annotations: Annotations,
    place: str,
) -> list[str]:
    """Mend a row with more cells than the header has: a separator was typed in its caption."""
    last = len(layout.header) - 1
    overflows = any(cell.strip() for cell in cells[last + 1 :])
    caption_is_last = layout.columns.captions == (last,)
    if not overflows and (caption_is_last or len(cells) <= usual_width):
        return cells
    *leading, rest = line.split(layout.separator, last)
    was_typed_bare = not rest.lstrip().startswith('"') and "\n" not in "".join(cells)
    if caption_is_last and was_typed_bare and all(part.count('"') % 2 == 0 for part in leading):
        fault = f"a {layout.separator!r} outside quotation marks is read as part of the caption"
        annotations.warn(fault, place)
        return [*cells[:last], rest.rstrip(layout.separator + " \n")]
    annotations.refuse(
        f"a row has more cells than the header (put a caption that holds {layout.separator!r} "
        "in quotation marks, and give each column a name)",
        place,
    )
    return cells


def _seems_cut(cells: list[str], line: str, layout: _Layout) -> bool:
    """Whether the comma after the caption has a space, as in prose, unlike those before it."""
    last = layout.columns.captions[-1]
    if layout.separator != "," or last + 1 >= len(layout.header) or not cells[last + 1]:
        return False
    return line.startswith(",".join(cells[: last + 1]) + ", ") and not layout.spaced


def _part_number_from_caption(
    cells: list[str], layout: _Layout, annotations: Annotations, place: str
) -> None:
    """Mend the row of Flickr30k's results.csv whose caption is stuck to its number."""
    caption = layout.columns.captions[0]
    if caption and not cells[caption].strip() and "number" in layout.header[caption - 1].lower():
        joined = _NUMBER_THEN_CAPTION.fullmatch(cells[caption - 1].strip())
        if joined:
            annotations.warn("a missing separator before the caption was supplied", place)
            cells[caption] = joined[1]


def _captions_in(cell: str) -> list[object]:
    """A cell's captions. Pandas writes a list of them in Python's notation."""
    if cell.startswith(('["', "['")) and len(cell) <= MAX_CAPTION_CHARACTERS:
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return list(ast.literal_eval(cell))
    return [cell]
