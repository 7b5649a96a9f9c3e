"""The word check, on made-up rooms."""

import csv
import io

import numpy as np
import pytest
from PIL import Image

from data_tools.features.files import Features, write_features
from simnet import Captioner, Decoding, api
from simnet.config.decoding import SearchConfig
from simnet.retrieval.word_check import WordCheck
from simnet.saved.models import read_model
from tests.simnet.retrieval.rooms import rooms, seen, training_set


@pytest.fixture(scope="module")
def check():
    return WordCheck.fit(training_set(*rooms(600)))


def test_usual_company_costs_only_where_it_is_missing(check):
    captions = [["a toilet", "a toilet and a sink", "a toilet and a unicorn"]] * 2
    alone, together = check.rerank(
        seen("toilet", "toilet sink"), captions, SearchConfig(word_check=1)
    )
    assert alone[1] < alone[0] - 0.5
    assert together[1] > together[0] - 0.05
    assert alone[2] == alone[0]  # it has no opinion of a word that it doesn't know


def test_keywords_are_the_things_that_are_there_even_in_a_new_mix(check):
    found = check.keywords(seen("toilet", "toilet sink", "horse oven"))
    assert list(map(set, found)) == [{"toilet"}, {"toilet", "sink"}, {"horse", "oven"}]


def test_names_are_subjects_and_objects_but_no_adjective_or_verb():
    features, texts = rooms(600)
    texts = [
        [f"a {own[0].split()[1]} is chewing on its {('bone', 'paw')[n % 2]}", *own]
        for n, own in enumerate(texts)
    ]
    texts = [[f"a {('old', 'wet')[n % 2]} {own[1][2:]}", *own] for n, own in enumerate(texts)]
    check = WordCheck.fit(training_set(features, texts))
    names = set(np.array(check.config["vocabulary"])[check.arrays["is_name"]])
    assert {"dog", "toilet"} <= names
    assert not names & {"a", "its", "chewing", "old", "wet"}


def test_it_knows_no_word_of_fewer_than_five_images():
    features, texts = rooms(600)
    texts = [[*own, *["secret"] * (n < 4), *["open"] * (n < 5)] for n, own in enumerate(texts)]
    words = WordCheck.fit(training_set(features, texts)).config["vocabulary"]
    assert ("secret" in words, "open" in words) == (False, True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its decoder has had so little training that it knows only what is usual."""
    folder, (features, texts) = tmp_path_factory.mktemp("rooms"), rooms(800)
    names = tuple(f"{n}.jpg" for n in range(len(texts)))
    write_features(folder / "features.npz", Features(names, features))
    with (folder / "captions.csv").open("w") as file:
        print("image,split,caption", file=file)
        for n, own in enumerate(texts):
            split = "train" if n < 600 else "val"
            file.writelines(f"{names[n]},{split},{caption}\n" for caption in own)
    data = {"data": folder / "captions.csv", "features": folder / "features.npz"}
    recipe = {"hidden_size": 16, "epochs": 2, "learning_rate": 0.02, "feature_dropout": 0.95}
    search = {"beam_size": 4, "length_penalty": 0, "word_check": 8}
    api.finetune(from_scratch=True, **data, **recipe, **search, out=folder / "run")
    return folder / "run"


def test_the_search_drops_invented_things_and_an_export_keeps_the_check(run, tmp_path):
    features, texts = rooms(100, seed=1)

    def invented(model, **decoding):
        captions = Captioner.load(model).caption_features(features, Decoding(**decoding))
        pairs = zip(captions, texts, strict=True)
        return sum(bool({*own.text.split()} - {"and", *text[0].split()}) for (own,), text in pairs)

    api.export(model=run, out=tmp_path / "copy")
    assert invented(tmp_path / "copy") == invented(run) <= 2
    assert invented(run, word_check=0) >= 15


def test_a_little_data_gets_no_check_and_is_told_so(toy, simnet, tmp_path):
    flags = "--from-scratch", "--word-check", 2, "--epochs", 1, "--hidden-size", 8
    status, _, messages = simnet("finetune", *toy, *flags, "--out", tmp_path)
    assert (status, "No word check is fitted" in messages) == (0, True)
    assert "word-check" not in read_model(tmp_path).parts


def test_caption_prints_keywords_in_each_format_that_has_room(
    run, simnet, simnet_json, refusal, tmp_path, monkeypatch
):
    def stream(self, images, decoding, attention):
        return self.caption_features(seen("toilet sink").features, decoding)

    monkeypatch.setattr(Captioner, "stream", stream)
    Image.new("RGB", (8, 8)).save(photo := tmp_path / "photo.png")
    command = "caption", photo, "--model", run
    (record,) = simnet_json(*command, "--keywords")
    assert sorted(record["keywords"]) == ["sink", "toilet"]
    (row,) = csv.DictReader(io.StringIO(simnet(*command, "--keywords", "--format", "csv")[1]))
    assert row["keywords"] == ", ".join(record["keywords"])
    assert simnet(*command, "--keywords")[1].endswith(f"\t{row['keywords']}\n")
    assert "keywords" not in simnet_json(*command)[0]
    assert "no room" in refusal(*command, "--keywords", "--format", "txt")
    other = "tests/formats/captioner-2"
    assert "has none" in refusal("caption", photo, "--keywords", "--model", other)
