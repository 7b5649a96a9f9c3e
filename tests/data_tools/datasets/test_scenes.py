import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from data_tools.datasets import SPLITS, DataSource, load_dataset, scenes
from data_tools.datasets.scenes import COLOURS, SHAPES, built_in_scenes, write_scenes
from data_tools.io.images import load_image


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*.*")}


def named(words, caption):
    [word] = set(words) & set(caption.rstrip(".").split())
    return word


def test_the_seed_decides_every_byte(tmp_path):
    first = contents(write_scenes(tmp_path / "first", count=3, seed=1))
    assert contents(write_scenes(tmp_path / "again", count=3, seed=1)) == first
    assert contents(write_scenes(tmp_path / "other", count=3, seed=2)) != first


def test_captions_tell_the_truth(tmp_path):
    hues = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0)}
    share_of_its_circle = {"circle": 1.0, "square": 0.64, "triangle": 0.41, "star": 0.42}
    for example in load_dataset(DataSource(write_scenes(tmp_path, count=32))).examples:
        assert len(set(example.captions)) == 5
        [(colour, shape)] = {(named(COLOURS, c), named(SHAPES, c)) for c in example.captions}
        pixels = load_image(example.path, 224)
        painted = np.argwhere(pixels.min(axis=2) < 128)
        centre = painted.mean(axis=0)
        radius = np.linalg.norm(painted - centre, axis=1).max()
        assert tuple(pixels[tuple(centre.astype(int))] > 128) == hues[colour]
        share = len(painted) / (np.pi * radius**2)
        assert share == pytest.approx(share_of_its_circle[shape], abs=0.07)
        row, column = centre
        sides = {"left": column < 112, "right": column > 112, "top": row < 112, "bottom": row > 112}
        assert all(true for side, true in sides.items() if side in " ".join(example.captions))


def test_two_processes_draw_the_built_in_scenes_once(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMNET_CACHE", str(tmp_path))
    program = "from data_tools.datasets import *; load_dataset(DataSource())"
    processes = [
        subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    messages = "".join(process.communicate(timeout=120)[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert messages.count("Drawing") == 1

    dataset = load_dataset(DataSource())
    assert dataset.problems == ()
    assert [len(dataset.split(split)) for split in SPLITS] == [320, 40, 40]
    firsts = [example.captions[0] for example in dataset.split("train")]
    assert set(Counter((named(COLOURS, c), named(SHAPES, c)) for c in firsts).values()) == {20}


@pytest.mark.parametrize("lost", ["captions.csv", "images/scene-0001.png"])
def test_an_unfinished_folder_is_drawn_again(tmp_path, monkeypatch, lost):
    monkeypatch.setenv("SIMNET_CACHE", str(tmp_path))
    monkeypatch.setattr(scenes, "SCENE_COUNT", 3)
    folder = built_in_scenes()
    whole = contents(folder)
    (folder / lost).unlink()
    assert contents(built_in_scenes()) == whole
    (folder / lost).write_bytes((folder / lost).read_bytes()[:-40])
    assert contents(built_in_scenes()) == whole
