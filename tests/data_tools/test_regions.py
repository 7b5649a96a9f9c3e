"""Regions in feature files, as we write them and as others do."""

import numpy as np
import pytest

from data_tools.errors import InputError
from data_tools.features.files import FeatureFile, write_features

NAMES = ["a.jpg", "b.jpg", "c.jpg"]
REGIONS = np.random.default_rng(0).integers(-9, 9, (3, 4, 5))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "i2"])
def test_any_saved_regions_are_read_by_name_and_their_mean_is_the_vector(save, dtype, tmp_path):
    save(path := tmp_path / "f.npz", names=NAMES, features=REGIONS.astype(dtype))
    found = FeatureFile(path).read(["c.jpg", "a.jpg"], regions=True)
    np.testing.assert_array_equal(found.values, REGIONS[[2, 0]].mean(axis=1))
    np.testing.assert_array_equal(found.regions[np.array([[1, 0, 1]])], REGIONS[None, [0, 2, 0]])
    np.testing.assert_array_equal(found.regions[1:][np.array([0])], REGIONS[:1])
    assert FeatureFile(path).read().regions is None

    write_features(tmp_path / "again.npz", found)
    with np.load(tmp_path / "again.npz") as again:
        np.testing.assert_array_equal(again["regions"], REGIONS[[2, 0]])
        np.testing.assert_array_equal(again["features"], found.values)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": REGIONS.reshape(3, 2, 2, 5)}, r"\(images, regions, width\)"),
        ({"features": np.asfortranarray(REGIONS)}, "ascontiguousarray"),
        ({"features": REGIONS[:, 0], "regions": REGIONS[:2]}, "2 rows of regions"),
        ({"features": np.ones((3, 2)), "regions": np.full((3, 4, 5), np.inf)}, "NaN or infinity"),
    ],
)
def test_unusable_regions_are_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "f.npz", names=NAMES, **arrays)
    with pytest.raises(InputError, match=message):
        FeatureFile(tmp_path / "f.npz").read(regions=True)


def test_a_file_that_changes_under_a_run_is_noticed(tmp_path):
    np.savez(path := tmp_path / "f.npz", names=NAMES, features=REGIONS)
    store = FeatureFile(path).read(regions=True).regions
    np.savez(path, names=NAMES, features=REGIONS + 1)
    with pytest.raises(InputError, match="was changed or removed"):
        store[np.array([0])]
