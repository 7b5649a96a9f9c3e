import gzip
import math
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_tools.errors import InputError
from data_tools.metrics import METRICS, Frequencies, score
from data_tools.metrics.meteor import paraphrases
from data_tools.tokenizer import tokenize

REFERENCES = {"a": ["a dog runs on the grass"], "b": ["two kids"]}
EXACT = {image: texts[0] for image, texts in REFERENCES.items()}


def test_exact_matches_have_a_bleu_4_of_one_though_one_has_no_4_gram():
    corpus = score(EXACT, REFERENCES).corpus
    assert tuple(corpus) == METRICS
    # The short caption has two of CIDEr's four orders.
    assert corpus == pytest.approx(dict.fromkeys(METRICS, 1) | {"CIDEr": (10 + 5) / 2})


def test_bleu_clips_counts_as_in_papinenis_example():
    references = {0: ["the cat is on the mat", "there is a cat on the mat"]}
    scores = score({0: "the the the the the the the"}, references, metrics=["Bleu_1"])
    assert scores.corpus == {"Bleu_1": pytest.approx(2 / 7)}


def test_cider_of_one_image_needs_frequencies(capsys):
    alone = {"a": "a dog runs"}
    assert math.isnan(score(alone, REFERENCES).corpus["CIDEr"])
    assert "CIDEr is undefined" in capsys.readouterr().err

    frequencies = Frequencies.count([[tokenize(text)] for text in EXACT.values()])
    supplied = score(alone, REFERENCES, frequencies=frequencies).corpus["CIDEr"]
    assert supplied == pytest.approx(score(EXACT | alone, REFERENCES).per_image()["a"]["CIDEr"])
    assert supplied > 0


@pytest.mark.parametrize("caption", ["", " \r\n", "...", "🐶"])
def test_a_caption_without_words_scores_zero(caption):
    scores = score(EXACT | {"a": caption}, REFERENCES).per_image()
    assert scores["a"] == dict.fromkeys(METRICS, 0)
    assert scores["b"]["ROUGE_L"] == 1


def test_a_carriage_return_moves_no_caption_to_another_image():
    broken = {"a": "a dog runs\ron the grass", "b": "two kids"}
    assert score(broken, REFERENCES).per_image() == score(EXACT, REFERENCES).per_image()


def test_spaces_between_characters_are_not_scored():
    scores = score({0: "개가달린다"}, {0: ["개가 달린다."]}, unit="character", metrics=["Bleu_4"])
    assert scores.corpus["Bleu_4"] == pytest.approx(1)


@settings(max_examples=40)
@given(st.lists(st.lists(st.text(), min_size=2, max_size=3), min_size=2, max_size=3))
def test_any_text_gets_scores_in_range(images):
    candidates = {number: image[0] for number, image in enumerate(images)}
    scores = score(candidates, {number: image[1:] for number, image in enumerate(images)})
    for row in (scores.corpus, *scores.per_image().values()):
        assert all(0 <= row[n] <= (10 if n == "CIDEr" else 1) + 1e-9 for n in scores.computed)
    assert set(METRICS) - set(scores.computed) <= {"METEOR"}


@pytest.mark.parametrize(
    ("candidates", "references", "message"),
    [
        ({}, REFERENCES, "no captions"),
        (["a dog"], [["a dog"]], "dictionaries"),
        ({"c": "a dog"}, REFERENCES, "Image 'c' has no references"),
        (EXACT, EXACT, "references of image 'a' must be a list"),
        (REFERENCES, REFERENCES, "caption of image 'a' must be a string, not list"),
        ({"a": "dog " * 1001}, REFERENCES, "image 'a' has 1,001 tokens"),
        ({"a": "x" * 20_001}, REFERENCES, "image 'a' has 20,001 characters"),
        ({"a": "狗" * 19_000}, REFERENCES, "as METEOR splits it, has 19,000 tokens"),
    ],
)
def test_a_mistake_is_named(candidates, references, message):
    with pytest.raises(InputError, match=message):
        score(candidates, references)


def test_an_unknown_metric_is_named():
    with pytest.raises(InputError, match="SPICE"):
        score(EXACT, REFERENCES, metrics=["SPICE"])


def test_the_paraphrase_table_is_prepared_once_and_again_if_damaged(monkeypatch, tmp_path, capsys):
    (tmp_path / "table.gz").write_bytes(gzip.compress(b"0.5\nkettle\nzebra\n0.5\nzebra\nkettle\n"))
    monkeypatch.setattr(paraphrases, "meteor_file", lambda name: tmp_path / "table.gz")

    def is_prepared_in(cache):
        monkeypatch.setenv("SIMNET_CACHE", str(cache))
        assert score({0: "a kettle"}, {0: ["a zebra"]}, metrics=["METEOR"]).corpus["METEOR"] > 0.5
        return "Preparing Meteor's paraphrase table" in capsys.readouterr().err

    assert is_prepared_in(tmp_path / "first")
    assert not is_prepared_in(shutil.copytree(tmp_path / "first", tmp_path / "copy"))
    (table,) = shutil.copytree(tmp_path / "first", tmp_path / "damaged").rglob("*.safetensors")
    table.write_bytes(table.read_bytes()[:-16] + bytes(16))
    assert is_prepared_in(tmp_path / "damaged")
