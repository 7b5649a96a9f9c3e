"""What is encoded again and when: after a change, after damage and after a kill."""

import random
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from data_tools.datasets import Example
from data_tools.errors import InputError
from data_tools.features.files import write_features
from data_tools.io.images import load_image
from simnet.config.features import FeatureConfig
from simnet.encoders.features import load_features, load_regions
from tests.simnet.encoders.tiny_encoder import load_encoder, save_tiny


@pytest.fixture
def examples(photos):
    paths = sorted(photos.iterdir())
    return [Example(path.name, path.name, path, "train", ("A fox",)) for path in paths]


@pytest.fixture
def load(tiny_weights):
    def load(examples, precision="float32", grid=0, **flags):
        config = FeatureConfig(**{"encoder_weights": tiny_weights, **flags})
        return load_features(
            examples, config, default_encoder="resnet50", precision=precision, grid=grid
        )

    return load


@pytest.fixture
def regions(tiny_weights):
    config = FeatureConfig(encoder_weights=tiny_weights)
    return lambda paths: load_regions(paths, config, default_encoder="resnet50").regions[
        np.arange(len(paths))
    ]


def test_rows_belong_to_their_images(load, regions, examples, tiny_weights):
    paths = [example.path for example in examples]
    pixels = np.stack([load_image(path, 224) for path in paths])
    encoder = load_encoder("resnet50", tiny_weights)
    load(examples[5:11])  # so that cached and new rows mix
    np.testing.assert_allclose(load(examples).values, encoder.encode(pixels), atol=1e-6)
    np.testing.assert_allclose(regions(paths), encoder.encode_regions(pixels), atol=1e-3)


def test_captions_names_order_and_copies_leave_the_cache_fresh(load, examples, encoded, tmp_path):
    first = load(examples)
    assert encoded() == 18
    moved = shutil.copy(examples[0].path, tmp_path / "moved.png")
    others = [replace(each, captions=("A dog",), split="val") for each in reversed(examples)]
    weights = shutil.copy(tmp_path / "tiny.safetensors", tmp_path / "copy.safetensors")
    again = load([*others, replace(examples[0], name="new", path=moved)], encoder_weights=weights)
    assert encoded() == 0
    np.testing.assert_array_equal(again.values, [*first.values[::-1], first.values[0]])


def test_a_changed_image_alone_is_encoded_again(load, examples, encoded):
    before = load(examples).values
    encoded()
    Image.new("RGB", (4, 3), "red").save(examples[7].path)
    changed = (load(examples).values != before).any(axis=1)
    assert (encoded(), np.flatnonzero(changed).tolist()) == (1, [7])


def test_weights_and_precisions_have_caches_of_their_own(load, examples, encoded, tmp_path):
    other = save_tiny(tmp_path / "other.safetensors", seed=1)
    for expected in (18, 0):
        for flags in ({}, {"encoder_weights": other}, {"precision": "bfloat16"}):
            load(examples, **flags)
            assert encoded() == expected


def test_regions_follow_their_images(regions, photos, encoded):
    paths = sorted(photos.iterdir())
    before = regions(paths)
    assert (before.shape, encoded()) == ((18, 49, 2048), 18)
    np.testing.assert_array_equal(regions(paths[::-1]), before[::-1])
    assert encoded() == 0
    Image.new("RGB", (4, 3), "red").save(paths[7])
    assert np.flatnonzero((regions(paths) != before).any(axis=(1, 2))).tolist() == [7]
    assert encoded() == 1


@pytest.mark.parametrize("grid", [1, 3, 7])
def test_a_grid_averages_the_regions_under_it_and_serves_the_vectors_too(
    load, regions, examples, encoded, grid
):
    found = load(examples, grid=grid)
    np.testing.assert_array_equal(load(examples).values, found.values)
    assert encoded() == 18
    finest = regions([example.path for example in examples]).reshape(18, 7, 7, -1).astype("f4")
    blocks = finest.repeat(grid, 1).repeat(grid, 2).reshape(18, grid, 7, grid, 7, -1)
    expected = blocks.mean(axis=(2, 4)).reshape(18, grid**2, -1)
    np.testing.assert_allclose(found.regions[np.arange(18)], expected, atol=1e-3)
    np.testing.assert_allclose(found.values, finest.mean(axis=(1, 2)), atol=1e-3)


def test_a_grid_skips_damaged_images_and_is_no_finer_than_the_encoders(load, examples):
    whole = load(examples, grid=2).regions[np.arange(18)]
    examples[9].path.write_bytes(b"not a picture")
    kept = load(examples, grid=2, skip_damaged=True).regions
    np.testing.assert_array_equal(kept[np.arange(len(kept))], np.delete(whole, 9, axis=0))
    with pytest.raises(InputError, match="gives 7 x 7 regions"):
        load(examples, grid=8)


def test_damaged_caches_are_made_again(load, regions, examples, tmp_path, encoded):
    paths = [example.path for example in examples]
    features, maps = load(examples).values, np.array(regions(paths))
    for path in (tmp_path / "cache").rglob("*.np[yz]"):
        path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    np.testing.assert_array_equal(load(examples).values, features)
    np.testing.assert_array_equal(regions(paths), maps)
    assert encoded() == 4 * 18
    load(examples)
    assert encoded() == 0


def test_a_users_files_in_the_cache_stay(load, examples, tmp_path):
    load(examples[:4])
    (folder,) = (tmp_path / "cache/features").iterdir()
    mine = [place / "mine.npz" for place in (folder, folder.parent, folder.parents[1])]
    for path in mine:
        path.write_bytes(b"my own")
    load(examples)
    assert [path.read_bytes() for path in mine] == [b"my own"] * 3


def test_a_damaged_image_stops_the_work_and_loses_none(load, regions, examples, encoded):
    examples[9].path.write_bytes(b"not a picture")
    with pytest.raises(InputError, match=r"09\.png is damaged.*--skip-damaged"):
        load(examples)
    encoded()
    skipping = load(examples, skip_damaged=True)
    assert encoded() == 8
    whole = load(examples[:9] + examples[10:])
    assert skipping.names == whole.names
    np.testing.assert_array_equal(skipping.values, whole.values)
    with pytest.raises(InputError, match="test split"):
        load([replace(examples[9], split="test")], skip_damaged=True)
    with pytest.raises(InputError, match=r"09\.png is damaged"):
        regions([example.path for example in examples])


def test_a_supplied_file_needs_no_images_but_must_fit(load, examples, tmp_path):
    path, made = tmp_path / "made.npz", load(examples)
    write_features(path, made)
    bare = [replace(example, path=None) for example in examples[3:5]]
    found = load(bare, features=path, encoder_weights=None)
    np.testing.assert_array_equal(found.values, made.values[3:5])
    assert (found.encoder, found.weights) == ("resnet50", made.weights)

    with pytest.raises(InputError, match="features of resnet50, but --encoder is siglip"):
        load(bare, features=path, encoder="siglip")
    with pytest.raises(InputError, match=f"made with the weights {made.weights}"):
        load(bare, features=path, encoder_weights=save_tiny(tmp_path / "other", seed=1))
    np.savez(path, names=made.names, features=made.values)
    with pytest.raises(InputError, match="2,048 wide, but those of --encoder siglip are 768"):
        load(bare, features=path, encoder="siglip")


@pytest.mark.slow
def test_killed_runs_end_with_the_bytes_of_an_unbroken_one(
    load, regions, examples, tiny_weights, photos, tmp_path, monkeypatch, encoded
):
    write_features(tmp_path / "unbroken.npz", load(examples))
    unbroken_regions = regions(paths := [example.path for example in examples])
    out, script = tmp_path / "out.npz", Path(__file__).with_name("tiny_encoder.py")
    monkeypatch.setenv("SIMNET_CACHE", str(tmp_path / "killed"))
    moments = random.Random(0)

    def run(kill_at=None, passing=0, let_go=False):
        """The batches that were begun. With `let_go`, the kill lands just after the halt."""
        command, events = [sys.executable, script, photos, tiny_weights, out], []
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, bufsize=0, **pipes) as process:
            for line in process.stdout:
                events.append(line.decode().strip())
                last = events.count(kill_at) > passing
                if events[-1] in ("batch", "save") and (let_go or not last):
                    process.stdin.write(b"\n")
                if last:
                    time.sleep(moments.uniform(0, 0.005))
                    process.kill()
                    break
        assert process.returncode == (-signal.SIGKILL if kill_at else 0)
        return events.count("batch")

    run("save", passing=moments.randint(2, 3))  # with a cache file half written
    assert not out.exists()
    run("batch", passing=moments.randint(4, 5), let_go=True)  # while regions are encoded
    assert out.exists()
    assert run() < 5  # of ten in an unbroken run
    assert out.read_bytes() == (tmp_path / "unbroken.npz").read_bytes()
    encoded()
    np.testing.assert_array_equal(regions(paths), unbroken_regions)
    assert encoded() == 0
