"""CSV and TSV as people and spreadsheets write them, and Kaggle's results.csv for Flickr30k."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple

from data_tools.datasets.annotations import MAX_CAPTION_CHARACTERS, Annotations
from data_tools.datasets.columns import Columns, choose_columns, names_both_columns
from data_tools.datasets.findings import NoCaptionsError
from data_tools.datasets.image_files import BARE_NAME, IMAGE_SUFFIX, is_image_name
from data_tools.datasets.split_columns import find_split_column
from data_tools.datasets.splits import as_split
from data_tools.errors import InputError

MAX_COLUMNS = 1_000

_SEPARATORS = ",\t;|"
_HEADER_WITHIN_LINES = 30
_FLICKR30K_HEADER = "image_name| comment_number| comment"
_NUMBER_THEN_CAPTION = re.compile(r"\d++\s++(.+)")
_IMAGE_CELL = re.compile(f"{IMAGE_SUFFIX} *[{_SEPARATORS}\n]")
_NAME = re.compile(BARE_NAME)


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


def could_be_caption(cell: object) -> bool:
    """Lists of images have numbers, splits and other images beside their names."""
    if not isinstance(cell, str) or as_split(cell) or (is_image_name(cell) and " " not in cell):
        return False
    return re.search(r"(?![eE][-+]?\d)[^\W\d_]", cell) is not None  # a letter, but not that of 1e3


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
    lines = [line + "\n" for line in text.split("\n")]
    layout = _find_layout(lines, annotations)
    if len(layout.header) > MAX_COLUMNS:
        raise InputError(
            f"{annotations.path}, line {layout.first_row}: past the limit of {MAX_COLUMNS:,} "
            "columns. Keep those with the images, the captions and the splits."
        )
    rows = list(_rows(lines, layout, annotations))
    usual_width = min((len(row.cells) for row in rows), default=0)
    columns = layout.columns
    if columns.split is None:

        def values_of(index: int) -> Iterator[str]:
            return (cells[index].strip() for _, cells in rows if len(cells) > index)

        columns = replace(columns, split=find_split_column(layout.header, values_of, annotations))
    for line, cells in rows:
        place = f"line {line}"
        if len(cells) > len(layout.header):
            cells = _rejoin(cells, lines[line - 1], usual_width, layout, annotations, place)
        cells += [""] * (len(layout.header) - len(cells))
        _part_number_from_caption(cells, layout, annotations, place)
        if _seems_cut(cells, lines[line - 1], layout):
            fault = "a caption seems cut at a comma (if so, put it in quotation marks)"
            annotations.warn(fault, place)
        own = columns
        if len(columns.captions) > 1:  # an image may have fewer captions than there are columns
            filled = tuple(index for index in columns.captions if cells[index].strip())
            own = replace(columns, captions=filled or columns.captions[:1])
        annotations.add_row(place, cells, own, None)


def _find_layout(lines: list[str], annotations: Annotations) -> _Layout:
    """Find the header below any title, and with it the separator."""
    source = annotations.source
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

    has_suffixes = first_image < len(lines)
    for separator in _SEPARATORS if not (above and has_suffixes) else "":
        start = first_image if has_suffixes else 0
        table = {i: cells for i, by, cells in readings if by == separator and i >= start}
        if layout := _layout_without_header(table, separator, annotations):
            return layout
    if above:  # a header with names of its own: have them listed, with the flags
        nearest_first = reversed(above) if has_suffixes else above
        index, _, header = max(nearest_first, key=lambda reading: len(reading[2]))
        choose_columns(header, source, f"{annotations.path}, line {index + 1}")
    first = next((line.strip() for line in lines if line.strip()), "")
    raise NoCaptionsError(
        f"{annotations.path}: no header was found, and lines such as {first[:60]!r} are not an "
        "image's name and its caption. Write the file as a table that starts with the line "
        "'image,caption', and leave out --image-column and --caption-column."
    )


def _layout_without_header(
    table: dict[int, list[str]], separator: str, annotations: Annotations
) -> _Layout | None:
    """Tell the columns by what they hold, or by the numbers that the flags give."""
    source, rows = annotations.source, list(table.values())
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    flags = [flag for flag in (source.image_column, source.caption_column) if flag]
    if width < 2 or not set(flags) <= {str(number + 1) for number in range(width)}:
        return None
    titles = list(takewhile(partial(_is_a_title, width), rows))
    if not (rows := rows[len(titles) :]):
        return None
    cells = [[row[n].strip() for row in rows if len(row) > n] for n in range(width)]
    image = (
        int(source.image_column) - 1 if source.image_column else _names_column(cells, annotations)
    )
    if image is None or len(rows[0]) <= image:
        return None
    captions = [n for n in range(width) if n != image and _is_mostly_text(cells[n])]
    if source.caption_column:
        captions = [int(source.caption_column) - 1]
    if not captions or image in captions:
        return None
    # Without suffixes, only its looks tell the first row from a header with names of its own.
    name, others = cells[image][0], cells[image][1:]
    is_data = is_image_name(name) or name in others or re.search(r"\d", name)
    is_prose = annotations.is_meant and cells[captions[0]][0].count(" ") > 1
    is_prose = is_prose and not any(map(annotations.images.has, others[:1]))
    if not (flags or is_data or is_prose or annotations.images.has(name)):
        return None
    if len(captions) > 1:
        raise InputError(
            f"{annotations.path}: no header was found, and several columns could hold the "
            f"captions. Choose one by its number, as in --caption-column {captions[0] + 1}, or "
            "start the file with a line such as 'image,caption_1,caption_2'. A caption that holds "
            f"{separator!r} must be in quotation marks."
        )
    names = {image: "image", captions[0]: "caption"}
    header = [names.get(n, f"column {n + 1}") for n in range(width)]
    lines = list(table)
    for index in lines[: len(titles)]:
        annotations.warn("text above the first caption is passed over", f"line {index + 1}")
    return _Layout(separator, header, Columns(image, (captions[0],)), lines[len(titles)])


def _is_a_title(width: int, cells: list[str]) -> bool:
    return not _has_image(cells) and (len(cells) < width or not _NAME.fullmatch(cells[0].strip()))


def _is_mostly_text(cells: list[str]) -> bool:
    return 2 * sum(map(could_be_caption, cells)) >= max(1, sum(map(bool, cells)))


def _names_column(cells: list[list[str]], annotations: Annotations) -> int | None:
    for index, column in enumerate(cells):
        if is_image_name(column[0]) and not re.search(f"[{_SEPARATORS[1:]}]", column[0]):
            return index
    first = cells[0]
    if not all(map(_NAME.fullmatch, first)):
        return None
    # The first column may number the rows, or hold their splits.
    if all(cell.isdigit() or as_split(cell) for cell in first) and len(cells) > 2:
        are_names = all(map(_NAME.fullmatch, cells[1])) and not all(map(str.isdigit, cells[1]))
        return int(are_names and annotations.images.could_hold(cells[1]))
    return 0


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
    return any(map(is_image_name, cells))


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
