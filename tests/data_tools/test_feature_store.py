import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_tools.errors import InputError
from data_tools.features.files import FeatureFile, Features, match_names, write_features

SAMPLE = Path(__file__).parents[1] / "formats" / "features-1.npz"
NAMES = ("007.jpg", "café.jpg", "fox.jpg")
VALUES = np.array([[1, 2, 3, 4], [0, 0, 0, 0], [5, 6, 7, 8]], np.float32)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("features") / "mine.npz"


def test_version_1_is_still_read_and_written(path):
    features = FeatureFile(SAMPLE).read()
    assert (features.names, features.encoder, features.weights) == (NAMES, "sample", "0123abcd")
    np.testing.assert_array_equal(features.values, VALUES, strict=True)
    write_features(path, Features(NAMES, VALUES, "sample", "0123abcd"))
    with np.load(path) as written, np.load(SAMPLE) as sample:
        np.testing.assert_equal(dict(written), dict(sample))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "values",
    [
        *(VALUES.astype(dtype) for dtype in ("f2", "f8", ">f4", "u1")),
        np.asfortranarray(VALUES),
        VALUES[:, :, None, None],
    ],
)
def test_other_programs_files_give_the_asked_rows(path, save, values):
    save(path, names=[name.encode() for name in NAMES], features=values, labels=[1, 2, 3])
    found = FeatureFile(path).read(["fox.jpg", "007.jpg"])
    np.testing.assert_array_equal(found.values, VALUES[[2, 0]])


@pytest.mark.parametrize("shape", [(100_000,), (100, 1000)])
def test_a_few_rows_of_a_large_file_take_little_memory(path, shape):
    values = np.arange(200, dtype=np.float32).repeat(100_000).reshape(200, *shape)
    np.savez(path, names=[f"{n}.jpg" for n in range(200)], features=values)
    tracemalloc.start()
    found = FeatureFile(path).read(["199.jpg", "3.jpg", "42.jpg"], regions=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * values.nbytes
    rows = found.values if found.regions is None else found.regions[np.arange(3)]
    np.testing.assert_array_equal(rows, values[[199, 3, 42]])


@pytest.mark.parametrize(
    ("wanted", "stored", "rows"),
    [
        (["b.jpg", "a.jpg"], ["/data/a.jpg", "C:\\data\\B.JPG"], [1, 0]),
        (["a.jpg", "café.jpg"], ["a", "cafe\u0301.jpg"], [0, 1]),
        (["a.jpg"], ["train/a.jpg", "test/a.jpg"], [-1]),
        (["a.jpg", "a.png"], ["a"], [-1, -1]),
        (["a.jpg", "A.jpg"], ["a.jpg"], [0, -1]),
    ],
)
def test_another_spelling_counts_only_where_it_is_certain(wanted, stored, rows):
    assert match_names(wanted, stored).tolist() == rows


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": VALUES * [[1], [np.nan], [1]]}, "café.jpg hold NaN"),
        ({"features": VALUES.astype(float) * 1e300}, "007.jpg, fox.jpg hold NaN or infinity"),
        ({"features": VALUES[:2]}, "3 names and 2 rows"),
        ({"features": VALUES[:, 0]}, "one row for each image"),
        ({"features": VALUES.reshape(3, 2, 1, 2)}, "one row for each image"),
        ({"features": VALUES[:, :0]}, "0 wide"),
        ({"features": None}, "pickled objects"),
        ({"names": np.array(NAMES, object)}, "pickled objects"),
        ({"names": [1, 2, 3]}, "Save text"),
        ({"names": ["a", "b", "a"]}, "repeated: a"),
        ({"names": ["007.jpg", "café.jpg", "dog.jpg"]}, "no features for fox.jpg"),
        ({"simnet": json.dumps({"version": 2})}, "Upgrade SimNet"),
        ({"simnet": "[]"}, "damaged"),
    ],
)
def test_a_fault_is_named(path, arrays, message):
    np.savez(path, **{"names": NAMES, "features": VALUES, **arrays})
    with pytest.raises(InputError, match=f"mine.npz.*{message}"):
        FeatureFile(path).read(NAMES)


def compressed():
    np.savez_compressed(file := io.BytesIO(), names=NAMES, features=VALUES)
    return file.getvalue()


@settings(max_examples=400)
@given(st.sampled_from([SAMPLE.read_bytes(), compressed()]), st.binary(max_size=4), st.data())
def test_damage_never_changes_a_number_unnoticed(path, whole, piece, data):
    start = data.draw(st.integers(0, len(whole)))
    rest = data.draw(st.sampled_from([start + len(piece), start, len(whole)]))
    path.write_bytes(whole[:start] + piece + whole[rest:])
    try:
        features = FeatureFile(path).read()
    except InputError:
        assert path.read_bytes() != whole
    else:
        assert features.names == NAMES
        np.testing.assert_array_equal(features.values, VALUES)
