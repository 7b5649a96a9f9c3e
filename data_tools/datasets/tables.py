"""CSV and TSV as people and spreadsheets write them, and Kaggle's results.csv for Flickr30k."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from data_tools.datasets.annotations import MAX_CAPTION_CHARACTERS, Annotations, Records
from data_tools.datasets.columns import (
    CAPTION,
    IMAGE,
    choose_fields,
    could_be_caption,
    keys_named,
    names_both_columns,
)
from data_tools.datasets.fields import MAX_COLUMNS, find_fields
from data_tools.datasets.findings import NoCaptionsError
from data_tools.datasets.image_files import BARE_NAME, IMAGE_SUFFIX, is_image_name
from data_tools.datasets.lines import named_lines, read_lines
from data_tools.datasets.splits import as_split
from data_tools.errors import InputError

_SEPARATORS = ",\t;|"
_HEADER_WITHIN_LINES = 30
_ROWS_SAMPLED = 1000
_FLICKR30K_HEADER = "image_name| comment_number| comment"
_NUMBER_THEN_CAPTION = re.compile(r"\d++\s++(.+)")
_IMAGE_CELL = re.compile(f"{IMAGE_SUFFIX} *[{_SEPARATORS}\n]")
_NAME = re.compile(BARE_NAME)
_URL = re.compile(r"https?://[^\s,;|]+")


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
    layout = _find_layout(lines, annotations)
    is_clear = layout and (layout.image_key or names_both_columns(layout.header, source))
    if not is_clear and (pattern := named_lines(text, annotations)):
        return read_lines(text, pattern, annotations)
    if not layout:
        first = text.lstrip().partition("\n")[0]
        raise NoCaptionsError(
            f"{annotations.path}: no header was found, and lines such as "
            f"{first[:60]!r} are not an image's name and its caption. Write "
            "the file as a table that starts with the line 'image,caption'."
        )
    if len(layout.header) > MAX_COLUMNS:
        raise InputError(
            f"{annotations.path}, line {layout.first_row}: past the limit of {MAX_COLUMNS:,} "
            "columns. Keep those with the images, the captions and the splits."
        )
    keys = _distinct(layout.header)
    if not is_clear:  # before the whole of a file that may hold no captions is read
        sample = islice(_rows(lines, layout, annotations.part(annotations.path)), _ROWS_SAMPLED)
        fields = find_fields([dict(zip(keys, cells, strict=False)) for _, cells in sample])
        choose_fields(fields, source, str(annotations.path))
    captions = keys_named(keys, CAPTION, source.caption_column or layout.caption_key)
    rows = _mended(lines, layout, [keys.index(key) for key in captions], annotations)
    records = [(line, dict(zip(keys, cells, strict=False))) for line, cells in rows]
    annotations.add(Records(records, "line {}", layout.image_key, layout.caption_key))


def _distinct(header: list[str]) -> list[str]:
    """A name that is repeated gets its column's number."""
    names = [name.strip() for name in header]
    return [f"{name} ({n + 1})" if name in names[:n] else name for n, name in enumerate(names)]


def _find_layout(lines: list[str], annotations: Annotations) -> _Layout | None:
    """Find the header below any title, and with it the separator."""
    source = annotations.source
    filled = (index for index, line in enumerate(lines) if line.strip(_SEPARATORS + ' "\n'))
    readings = [
        _Layout(separator, _cells(lines[index], separator), index + 1)
        for index in islice(filled, _HEADER_WITHIN_LINES)
        for separator in _SEPARATORS
    ]
    # A header lies above the first image: in the rows, a caption can be the word "text".
    first_image = next((each.first_row for each in readings if _has_image(each.header)), 0)
    above = [e for e in readings if len(e.header) > 1 and not 0 < first_image <= e.first_row]
    if first_image:  # a title can look like a header, and the true one is nearer the images
        above.reverse()
    for layout in above:
        if names_both_columns(layout.header, source):
            return layout
    with_url = (each.first_row for each in readings if any(map(_URL.fullmatch, each.header[1:])))
    if 0 < (first_url := next(with_url, 0)) < (first_image or len(lines)):
        first_image, above = first_url, [each for each in above if each.first_row < first_url]
    for separator in _SEPARATORS if not (above and first_image) else "":
        rows = [e for e in readings if e.separator == separator and e.first_row >= first_image]
        if found := _layout_without_header(rows, annotations):
            return found

    def likeness(layout: _Layout) -> tuple[bool, int]:
        named = keys_named(layout.header, IMAGE, source.image_column)
        return bool(named or keys_named(layout.header, CAPTION, source.caption_column)), len(
            layout.header
        )

    return max(above, key=likeness, default=None)


def _layout_without_header(readings: list[_Layout], annotations: Annotations) -> _Layout | None:
    """Tell the columns by what they hold, or by the numbers that the flags give."""
    source, rows = annotations.source, [each.header for each in readings]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    numbers = [str(index + 1) for index in range(width)]
    flags = {source.image_column, source.caption_column} - {None}
    titles = len(list(takewhile(lambda cells: _is_a_title(cells, width), rows)))
    if width < 2 or not flags <= set(numbers) or not (rows := rows[titles:]):
        return None
    cells = [[row[n].strip() for row in rows if len(row) > n] for n in range(width)]
    if not all(cells):
        return None
    image = int(source.image_column or 0) - 1
    if (
        not 0
        <= (image := image if image >= 0 else _names_column(cells, annotations))
        < len(rows[0])
    ):
        return None
    captions = [n for n in range(width) if n != image and _is_mostly_text(cells[n])]
    if not (captions := [int(source.caption_column) - 1] if source.caption_column else captions):
        return None
    # Without suffixes, only its looks tell the first row from a header with names of its own.
    name, *others = cells[image]
    is_data = is_image_name(name) or name in others or re.search(r"\d", name)
    is_prose = annotations.is_meant and cells[captions[0]][0].count(" ") > 1
    is_prose = is_prose and not any(map(annotations.images.has, others[:1]))
    if not (flags or is_data or is_prose or annotations.images.has(name)):
        return None
    for title in readings[:titles]:
        annotations.warn("text above the first caption is passed over", f"line {title.first_row}")
    first, caption = readings[titles], numbers[captions[0]] if len(captions) == 1 else None
    return _Layout(first.separator, numbers, first.first_row - 1, numbers[image], caption)


def _is_a_title(cells: list[str], width: int) -> bool:
    is_whole = len(cells) >= max(width, 1) and _NAME.fullmatch(cells[0].strip())
    return not (is_whole or _has_image(cells) or any(map(_URL.fullmatch, cells)))


def _is_mostly_text(cells: list[str]) -> bool:
    return 2 * sum(map(could_be_caption, cells)) >= max(1, sum(map(bool, cells)))


def _names_column(cells: list[list[str]], annotations: Annotations) -> int:
    """The index of the column with the images, or -1."""
    for index, column in enumerate(cells):
        is_name = is_image_name(column[0]) or _URL.fullmatch(column[0])
        if is_name and not re.search(f"[{_SEPARATORS[1:]}]", column[0]):
            return index
    first = cells[0]
    if not all(map(_NAME.fullmatch, first)):
        return -1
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
    rows, width, separator = (
        list(_rows(lines, layout, annotations)),
        len(layout.header),
        layout.separator,
    )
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
            was_typed_bare = not rest.lstrip().startswith('"') and "\n" not in "".join(cells)
            if (
                captions == [width - 1]
                and was_typed_bare
                and not any(p.count('"') % 2 for p in leading)
            ):
                fault = f"a {separator!r} outside quotation marks is read as part of the caption"
                annotations.warn(fault, place)
                cells = [*cells[:last], rest.rstrip(separator + " \n")]
            else:
                remedy = f"put a caption that holds {separator!r} in quotation marks"
                annotations.refuse(
                    f"a row has more cells than the header (name each column, and {remedy})", place
                )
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
