"""Telling an annotation file's format, and handing it to that format's reader."""

from pathlib import Path

from data_tools.datasets.annotations import Annotations
from data_tools.datasets.image_files import ImageFolder
from data_tools.datasets.json_documents import read_document, read_objects
from data_tools.datasets.lines import numbered_lines, read_lines
from data_tools.datasets.parquet import read_parquet
from data_tools.datasets.records import DataSource
from data_tools.datasets.sidecars import read_sidecars
from data_tools.datasets.tables import read_table
from data_tools.datasets.workbooks import WORKBOOK_SUFFIXES, read_workbook
from data_tools.errors import InputError
from data_tools.io.images import IMAGE_SUFFIXES
from data_tools.io.shards import is_shard
from data_tools.io.text_files import (
    is_gzipped,
    is_json,
    is_json_lines,
    json_lines,
    parse_json,
    read_text,
)

_AS_TABLE = "Write its images' names and captions into a CSV file with the header image,caption."
# Without this, each would be blamed on its encoding.
_OTHER_FORMATS = {
    (".zip", ".tgz", ".tar", ".7z", ".rar", ".bz2", ".xz", ".zst"): (
        "an archive",
        "Unpack it first.",
    ),
    (".pkl", ".pickle", ".p"): (
        "a pickle, which can run code when it is opened",
        "If you trust it, convert it in Python: import json, pathlib, pickle; "
        "found = pickle.loads(pathlib.Path({path!r}).read_bytes()); "
        "text = json.dumps(found, default=lambda table: table.to_dict()); "
        "pathlib.Path('captions.json').write_text(text)",
    ),
    (".arrow",): (
        "an Arrow file",
        "Convert it in Python: import pyarrow.parquet; "
        "table = pyarrow.ipc.open_stream({path!r}).read_all(); "
        "pyarrow.parquet.write_table(table, 'captions.parquet')",
    ),
    (".h5", ".hdf5", ".npz", ".npy", ".pt", ".pth", ".mat"): (
        "a file of arrays",
        "Features go to --features, and --data takes the captions. " + _AS_TABLE,
    ),
    (".numbers",): ("a Numbers document", "Export it as UTF-8 CSV."),
    (".xml", ".yaml", ".yml"): ("XML or YAML", _AS_TABLE),
    (".tfrecord", ".tfrecords", ".db", ".sqlite", ".mdb", ".feather"): ("a database", _AS_TABLE),
    (".doc", ".docx", ".odt", ".rtf", ".pdf"): ("a document", _AS_TABLE),
    IMAGE_SUFFIXES: ("an image", "Give the file that holds the captions."),
}


def read_annotations(
    path: Path, source: DataSource, images: ImageFolder, need_images: bool
) -> Annotations:
    """Read a file, or the text files beside the images of a folder or a shard."""
    annotations, suffix = Annotations(path, source, images, need_images), format_suffix(path)
    if path.is_dir() or is_shard(path):
        read_sidecars(annotations)
    elif other := other_format(path):
        raise InputError(other)
    elif suffix == ".parquet":
        read_parquet(annotations)
    elif suffix in WORKBOOK_SUFFIXES:
        read_workbook(annotations)
    else:
        _read_text(read_text(path, source.encoding), suffix, annotations)
    annotations.finish()
    return annotations


def format_suffix(path: Path) -> str:
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


def other_format(path: Path) -> str | None:
    """What a file is, if it is known not to be annotations, and the remedy."""
    for suffixes, (kind, remedy) in _OTHER_FORMATS.items():
        if format_suffix(path) in suffixes:
            return f"{path} is not an annotation file, but {kind}. {remedy.format(path=str(path))}"
    return None


def _read_text(text: str, suffix: str, annotations: Annotations) -> None:
    path = annotations.path
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Give a file that holds captions.")
    if text.startswith("version https://git-lfs"):
        raise InputError(f"{path} only points to a file in Git LFS. Fetch it with `git lfs pull`.")
    if is_json_lines(text, suffix):
        read_objects(json_lines(text, path), annotations, "line {}")
    elif is_json(text, suffix):
        read_document(parse_json(text, path), annotations)
    elif pattern := numbered_lines(text):
        read_lines(text, pattern, annotations)
    else:
        read_table(text, annotations)
