"""Input past a limit is refused quickly, and input below it costs time in proportion."""

import gc
import gzip
import io
import json
import os
import struct
import subprocess
import sys
import time
import zlib

import openpyxl
import pytest

from data_tools.datasets import DataSource, load_dataset

CAPPED_READER = """
import resource, sys
from pathlib import Path
from data_tools.datasets import DataSource, load_dataset
from data_tools.errors import InputError
from data_tools.io.images import load_image
from data_tools.text.groups import read_groups
from data_tools.text.word_vectors import read_word_vectors

resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
for path in map(Path, sys.argv[1:]):
    try:
        if path.suffix == ".png":
            load_image(path, 224)
        elif path.suffix == ".vec":
            read_word_vectors(path, ["fox"])
        elif path.name.startswith("text"):
            read_groups(path)
        else:
            load_dataset(DataSource(path), need_images=False)
        print("accepted")
    except InputError as error:
        print(repr(str(error)))
"""


def png_that_claims(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(99)))


def workbook(**cells):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for place, value in cells.items():
        book.active[place] = value
    book.save(file)
    return file.getvalue()


def gzipped(piece, millions):
    return gzip.compress(piece * 1_000_000) * millions


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_refusals_fit_under_a_cap_on_memory_and_time(tmp_path):
    million = 1_000_000
    cases = {
        "large.png": (png_that_claims(11_000, 11_000), "120,000,000 pixels"),
        "vast.png": (png_that_claims(million, million), "120,000,000 pixels"),
        "thin.png": (png_that_claims(100 * million, 1), "65,535 on a side"),
        "deep.json": (b"[" * million, "nested too deeply"),
        "digits.json": (b"9" * million, "thousands of digits"),
        "long.jsonl": (b'{"image": "a", "text": "%s"}' % (b"a " * million), "10,000 characters"),
        "long.csv": (b"image,caption\na.jpg," + b"a " * million, "10,000 characters"),
        "long.token": (b"a.jpg#0\t" + b"a " * million, "10,000 characters"),
        "hashes.token": (b"a.jpg#0\tA fox\n" + b"#1" * million, "line 2"),
        "braces.txt": (b"{" + b"} " * million, "no header"),
        "wide.csv": (b"a," * (million // 10), "1,000 columns"),
        "sparse.csv": (b"image,caption" + b",c" * 50_000 + b"\na.jpg" * 50_000, "1,000 columns"),
        "text.txt.gz": (gzipped(b"a dog runs\n", 60), "5,000,000 lines"),
        "text-of-old-macs.txt.gz": (gzipped(b"a\r", 60), "5,000,000 lines"),
        "rows.csv.gz": (gzipped(b"a.jpg,A\n", 60), "20,000,000 lines"),
        "values.json.gz": (gzipped(b"0,", 101), "100,000,000 cells or values"),
        "corner.xlsx": (workbook(XFD1048576="x"), "no header"),
        "corners.xlsx": (workbook(A1="image", XFD1048576="x"), "far from the table"),
        "huge.csv": (None, "2 GiB"),
        "huge.vec": (None, "1,000,000 characters"),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content or b"")
        if content is None:
            os.truncate(tmp_path / name, 3 * 2**30)  # sparse: it takes no room on the disk
    result = subprocess.run(
        [sys.executable, "-c", CAPPED_READER, *(tmp_path / name for name in cases)],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, "")
    for name, message in zip(cases, result.stdout.splitlines(), strict=True):
        assert name in message
        assert cases[name][1] in message
        assert len(message) < 600


def coco(count):
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in range(count)]
    captions = [{"image_id": n, "caption": "A fox"} for n in range(count)]
    return json.dumps({"images": images, "annotations": captions})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", coco),
        (
            "c.csv",
            lambda count: "image,text\n" + "".join(f"{n}/a.jpg,A, b\n" for n in range(count)),
        ),
        ("c.token", lambda count: "".join(f"{n}.jpg#0\tA fox\n" for n in range(count))),
        (
            "c.jsonl",
            lambda count: "".join(f'{{"image": {n}, "text": "A"}}\n' for n in range(count)),
        ),
    ],
)
def test_ten_times_the_rows_cost_about_ten_times_as_much(tmp_path, name, text):
    def seconds(count):
        (tmp_path / name).write_text(text(count))
        gc.disable()  # its pauses depend on what other tests left in memory
        try:
            start = time.thread_time()
            dataset = load_dataset(DataSource(tmp_path / name), need_images=False)
            elapsed = time.thread_time() - start
        finally:
            gc.enable()
        assert len(dataset.examples) == count
        return elapsed

    assert min(seconds(15_000) for _ in range(2)) < 35 * seconds(1_500)
