"""Features that other tools saved are named as such, with a recipe that works."""

import pickle

import h5py
import numpy as np
import pytest

from data_tools.errors import InputError
from data_tools.features.files import FeatureFile, match_names

ROWS = {"fox": np.float32([[1, 2]]), "cafe": np.float32([[3, 4]])}


def as_hdf5(file):
    with h5py.File(file, "w") as stored:
        stored.update(ROWS)


def as_pytorch(file):
    torch = pytest.importorskip("torch")
    torch.save({name: torch.tensor(row) for name, row in ROWS.items()}, file)


@pytest.mark.parametrize(
    ("kind", "save"),
    [
        ("an HDF5 file", as_hdf5),
        ("a pickle", lambda file: pickle.dump(ROWS, file)),
        ("a pickle", lambda file: np.save(file, ROWS)),
        ("one array", lambda file: np.save(file, np.vstack(list(ROWS.values())))),
        pytest.param("a PyTorch file", as_pytorch, marks=pytest.mark.slow),
    ],
)
def test_the_recipe_in_the_message_converts_the_file(tmp_path, monkeypatch, kind, save):
    monkeypatch.chdir(tmp_path)
    with (tmp_path / "theirs").open("w+b") as file:
        save(file)
    with pytest.raises(InputError, match=f"theirs is {kind}") as refusal:
        FeatureFile(tmp_path / "theirs")
    message = str(refusal.value)
    exec(message[message.index(": import ") + 2 :].partition(". This")[0], {"names": list(ROWS)})
    found = FeatureFile(tmp_path / "features.npz").read(["cafe.jpg", "fox.jpg"])
    assert found.values.tolist() == [[3, 4], [1, 2]]


def test_annotations_may_lack_the_suffix_or_give_cocos_number():
    stored = ["a.jpg", "a.png", "photos/b.jpg", "COCO_val2014_000000000009.jpg"]
    assert match_names(["9", "b", "a"], stored).tolist() == [3, 2, -1]
