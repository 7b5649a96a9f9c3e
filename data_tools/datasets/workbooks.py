"""Workbooks of Excel and LibreOffice. Each sheet is a table, and its name may be a split's."""

import re
import zipfile
from pathlib import Path
from typing import Any

from data_tools.datasets.annotations import Annotations
from data_tools.datasets.findings import NoCaptionsError
from data_tools.datasets.splits import split_in_name
from data_tools.datasets.tables import read_rows
from data_tools.errors import InputError
from data_tools.io.text_files import MAX_FILE_BYTES

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_MERGED = re.compile(rb'number-rows-spanned="(?!1")')


def read_workbook(annotations: Annotations) -> None:
    """The sheets that are named after splits, or else the first that holds captions."""
    path, sheets, failures = annotations.path, {}, {}
    for name, rows in _sheets(path).items():
        sheet = annotations.part(Path(f"{path}, sheet {name}"), sheet=name)
        try:
            read_rows(rows, sheet)
            sheets[name] = sheet
        except NoCaptionsError as error:
            failures[name] = error
    if not sheets:
        raise next(iter(failures.values()), NoCaptionsError(f"{path} is empty. Fill in a sheet."))

    splits = {name: split for name in [*sheets, *failures] if (split := split_in_name(name))}
    if len(set(splits.values())) < 2 or not splits.keys() & sheets:
        splits = {}
    chosen = [name for name in sheets if name in splits] or list(sheets)[:1]
    if any(condition.startswith("sheet=") for condition in annotations.source.where):
        chosen = list(sheets)
    for name in chosen:
        annotations.take(sheets[name], splits.get(name))
    for name in dict.fromkeys([*sheets, *splits]):
        if name not in chosen:
            fault = f"the sheet {chosen[0]!r} is read (see --where), and these are passed over"
            annotations.warn(fault, name)


def _sheets(path: Path) -> dict[str, list[list[Any]]]:
    """The rows of each visible sheet that has any."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        path.stat()
        if zipfile.is_zipfile(path):
            _check_archive(path)
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                about.name: _rows(book.get_sheet_by_name(about.name))
                for about in book.sheets_metadata
                if about.visible == SheetVisibleEnum.Visible
            }
    except FileNotFoundError as error:
        raise InputError(f"{path} can't be read ({error.strerror}). Check the path.") from error
    except (CalamineError, OSError, zipfile.BadZipFile) as error:
        remedy = "Export it as UTF-8 CSV."
        if "limit" in str(error):
            remedy = "Delete the cells that lie far from the table. Ctrl+End goes to the last one."
        raise InputError(f"{path} can't be read as a workbook ({error}). {remedy}") from error
    return {name: rows for name, rows in sheets.items() if rows}


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of 2 GiB when unpacked.")
        # calamine doesn't report the merged cells of LibreOffice's format.
        if "content.xml" in archive.namelist() and _MERGED.search(archive.read("content.xml")):
            raise InputError(f"{path} has cells that are merged across rows. Save it as .xlsx.")


def _rows(sheet: Any) -> list[list[Any]]:
    """From the sheet's first row, so that a line's number is its row's. Empty rows have no cells.

    A cell that is merged across rows counts in each of them.
    """
    if sheet.start is None:
        return []
    rows: list[list[Any]] = [row if row.count("") < len(row) else [] for row in sheet.iter_rows()]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        column = left - sheet.start[1]
        if top < len(rows) and 0 <= column < len(rows[top]):
            for row in filter(None, rows[top + 1 : bottom + 1]):
                row[column] = rows[top][column]
    return rows
