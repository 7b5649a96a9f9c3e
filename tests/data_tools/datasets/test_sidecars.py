"""A text file for each image, in a folder and in tar shards."""

import io
import json
import tarfile
from pathlib import Path

import pytest

from data_tools.datasets import DataSource, load_dataset
from data_tools.errors import InputError
from data_tools.io.images import find_images, load_image
from data_tools.io.shards import open_file

INPUTS = Path(__file__).parents[2] / "inputs"


def write_shard(path, files):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            data = (content if isinstance(content, str) else json.dumps(content)).encode()
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def picture(example):
    with open_file(example.path) as file:
        return file.read().decode()


@pytest.fixture(params=["folder", "shard"])
def load(request, write, tmp_path):
    def load(files, **flags):
        data = write(files) if request.param == "folder" else write_shard(tmp_path / "0.tar", files)
        return {picture(e): e.captions for e in load_dataset(DataSource(data, **flags)).examples}

    return load


@pytest.mark.parametrize(
    "text",
    [
        "A fox lies. It is red.\nTrees stand behind.",
        "A fox lies.\n\nTrees stand behind.",
        "A fox lies in front\nof some trees.",
        "- A fox\n- Trees",
    ],
)
def test_lines_that_may_be_one_text_need_the_flag(load, text):
    files = {"a.jpg": "a", "a.txt": text, "b.jpg": "b", "b.txt": "A dog"}
    with pytest.raises(InputError, match=r"parts of one text.*--caption-column whole.*a\.txt"):
        load(files)
    whole = " ".join(text.replace("- ", "").split())
    assert load(files, caption_column="whole") == {"a": (whole,), "b": ("A dog",)}
    assert len(load(files, caption_column="lines")["a"]) == 2


@pytest.mark.parametrize(
    "text",
    [
        '{"caption": "A fox", "style": "photo"}',
        '```json\n{\n "description": "A fox"\n}\n```',
        "{'caption': 'A fox'}",
        '[\n "A fox"\n]',
    ],
)
def test_json_in_a_text_file_beside_plain_ones(load, text):
    files = {"a.jpg": "a", "a.txt": text, "b.jpg": "b", "b.txt": "A dog"}
    assert load(files) == {"a": ("A fox",), "b": ("A dog",)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"short": "A fox", "long": "A red fox"}', "txt.long: 'A red"),
        ('{\n"caption": "A f', "JSON"),
    ],
)
def test_json_in_a_text_file_never_becomes_words(load, text, message):
    with pytest.raises(InputError, match=message):
        load({"a.jpg": "a", "a.txt": text, "b.jpg": "b", "b.txt": text})


def test_the_text_comes_first_and_flags_reach_the_json_beside_it(load):
    files = {}
    for name, safe in {"a": True, "b": False}.items():
        facts = {"caption": "Alt text", "model": {"long": f"Long {name}"}, "safe": safe}
        files |= {f"{name}.jpg": name, f"{name}.txt": f"Text {name}", f"{name}.json": facts}
    assert load(files) == {"a": ("Text a",), "b": ("Text b",)}
    assert load(files, caption_column="long", where=("safe=true",)) == {"a": ("Long a",)}


def test_the_names_that_google_photos_gives(load):
    long = "x" * 50
    sidecars = {
        "a.jpg": "a.jpg.supplemental-metadata.json",
        "a(1).jpg": "a.jpg.supplemental-metadata(1).json",
        "b.JPG": "b.JPG.suppl.json",
        "b(2).JPG": "b.JPG(2).json",
        f"{long}.jpg": f"{long[:46]}.json",
    }
    files = {image: image for image in sidecars}
    files |= {text: {"title": "x", "description": image} for image, text in sidecars.items()}
    assert load(files) == {image: (image,) for image in sidecars}


@pytest.mark.parametrize("pattern", ["cc-{}-000{}.tar", "{}/0000{}.tar"])
def test_shards_of_splits_may_reuse_their_keys(tmp_path, pattern):
    shards = [("train", 0), ("train", 1), ("validation", 0)]
    for split, number in shards:
        text = f"{split} {number}"
        write_shard(tmp_path / pattern.format(split, number), {"./0.jpg": text, "./0.txt": text})
    dataset = load_dataset(DataSource(tmp_path))
    assert [(each.split, *each.captions, picture(each)) for each in dataset.examples] == [
        (split[:3].replace("tra", "train"), *[f"{split} {number}"] * 2) for split, number in shards
    ]
    assert dataset.problems == ()


def test_a_shard_is_read_in_place(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMNET_CACHE", str(tmp_path))
    shard = INPUTS / "exports/tar-shards/00000.tar"
    paths = [example.path for example in load_dataset(DataSource(shard)).examples]
    assert paths == find_images([shard])
    assert (load_image(paths[0], 8) == load_image(INPUTS / "images/fox.jpg", 8)).all()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("length", [100, 2048, 2100, 2560])
def test_a_shard_that_was_cut_short_is_refused(tmp_path, length):
    shard = write_shard(tmp_path / "0.tar", {"a.jpg": "a", "a.txt": "A fox", "b.jpg": "b"})
    shard.write_bytes(shard.read_bytes()[:length])
    with pytest.raises(InputError, match=r"0\.tar can't be read.*Fetch it again"):
        load_dataset(DataSource(shard))


def test_an_archive_that_is_no_shard_is_to_be_unpacked(tmp_path):
    write_shard(tmp_path / "data.tar", {"a.jpg": "a", "captions.csv": "image,caption\na.jpg,A fox"})
    with pytest.raises(InputError, match="Unpack it"):
        load_dataset(DataSource(tmp_path))
