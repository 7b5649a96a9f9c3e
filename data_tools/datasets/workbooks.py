"""Workbooks of Excel and LibreOffice. Each sheet is a table, and its name may be a split's."""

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


def read_workbook(annotations: Annotations) -> None:
    """The sheets that are named after splits, or else the first that holds captions."""
    path, sheets, failures = annotations.path, {}, {}
    for name, rows in _sheets(path).items():
        sheet = annotations.part(Path(f"{path}, sheet {name}"))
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
    for name in chosen:
        annotations.take(sheets[name], splits.get(name))
    for name in dict.fromkeys([*sheets, *splits]):
        if name not in chosen:
            annotations.warn(f"the sheet {chosen[0]!r} is read, and these are passed over", name)


def _sheets(path: Path) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        path.stat()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                    raise InputError(f"{path} is larger than the limit of 2 GiB when unpacked.")
        with CalamineWorkbook.from_path(path) as book:
            sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
            # With the empty rows at the top, so that a line's number is its row's.
            rows = {name: each.to_python(skip_empty_area=False) for name, each in sheets.items()}
    except FileNotFoundError as error:
        raise InputError(f"{path} can't be read ({error.strerror}). Check the path.") from error
    except (CalamineError, OSError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} can't be read as a workbook ({error}). Export it as UTF-8 CSV."
        ) from error
    return {name: table for name, table in rows.items() if table}
