"""The measures of error analysis, and the registry that they are behind."""

import gzip
import json
import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import thumb
from data_tools.errors import InputError
from data_tools.metrics import score
from data_tools.metrics.content import check_content
from data_tools.metrics.display import MEASURE_TITLES
from data_tools.metrics.inputs import GroundTruth, Submission
from data_tools.metrics.object_words import OTHER_NAMES
from data_tools.metrics.objects import named_objects
from data_tools.metrics.registry import REGISTRY, register_metric, register_text_metric
from data_tools.metrics.scores import score_submission
from data_tools.tokenizer import tokenize

REFERENCES = {
    1: ["A dog sleeps on a sofa.", "The dog is on the sofa.", "A puppy with a toy.", "A dog."],
    2: ["A woman rides a horse.", "A girl on a horse.", "Someone is riding."],
    3: ["A man and a woman eat pizza.", "Two people share a pizza."],
}


def checked(caption, references=REFERENCES, image=1):
    truth = GroundTruth(references, "word")
    submission = Submission(dict.fromkeys(references, "") | {image: caption}, truth)
    return check_content(submission)[truth.images.index(image)]


@pytest.mark.parametrize(
    ("caption", "unsupported", "missed"),
    [
        ("Dogs sleeping next to their couch", [], []),
        ("a cat is sleeping on a sofa", ["cat"], ["dog"]),
        ("a dog with a toy and a pizza", ["pizza"], ["sofa"]),
        ("", [], ["dog", "sofa"]),
    ],
)
def test_forms_and_synonyms_support_a_word_and_function_words_need_nothing(
    caption, unsupported, missed
):
    found = checked(caption)
    assert (found.unsupported, sorted(found.missed)) == (unsupported, missed)


def test_function_words_and_synonyms_are_learned_from_german_captions(shared):
    with gzip.open(shared / "data/text/flickr8k-german.jsonl.gz", "rt", encoding="utf-8") as file:
        training = [json.loads(next(file))["captions"] for _ in range(2000)]
    references = {0: ["Ein schwarzer Hund rennt auf dem Rasen.", "Ein Hund auf dem Rasen."]}
    caption = {0: "Eine Katze mit einem schwarzen Hut rennt in der Wiese."}
    (found,) = check_content(Submission(caption, GroundTruth(references, "word", training)))
    assert (found.unsupported, found.missed) == (["katze", "hut"], ["hund"])


def test_a_word_that_people_agree_on_weighs_more_than_one_that_they_often_leave_out():
    animals = ["zebra", "giraffe", "horse", "cow", "sheep"]
    references = {n: [f"a {animals[n % 5]}"] * 3 + [f"a tall {animals[n % 5]}"] for n in range(9)}
    references[9] = ["a sheep", "a sheep"]
    wrong = {"animal": "a sheep and a zebra", "size": "a tall sheep"}
    shares = {
        kind: score(dict.fromkeys(references, caption), references, metrics=["unsupported_share"])
        for kind, caption in wrong.items()
    }
    by_kind = {kind: each.per_image()[9]["unsupported_share"] for kind, each in shares.items()}
    assert 0 < by_kind["size"] < by_kind["animal"] / 2


def test_on_held_out_images_the_measures_agree_with_people_better_than_cider(shared):
    tables = thumb.read_tables(shared / "data/scoring")
    held_out = np.arange(500)[1::2]
    for rating in ("P", "R"):
        measure, cider = thumb.correlations(tables, rating, held_out)
        assert measure > cider > 0.15


@pytest.mark.parametrize(
    ("caption", "objects"),
    [
        ("Two women and their puppies on benches", ["person", "dog", "bench"]),
        ("A hot dog, hot-dogs and a teddy bear", ["hot dog", "hot dog", "teddy bear"]),
        ("A baby elephant near a passenger train", ["elephant", "train"]),
        ("A baby at a bus stop by the train tracks", ["person"]),
        ("An orange cat in orange light", ["cat"]),
        ("An orange on a table with knives", ["orange", "dining table", "knife"]),
        ("A man's glass of wine", ["person", "wine glass"]),
    ],
)
def test_objects_are_found_by_their_longest_names(caption, objects):
    assert named_objects(tokenize(caption)) == objects


def test_each_of_cocos_80_objects_is_found_by_its_own_name():
    assert len(OTHER_NAMES) == 80
    assert [named_objects(["an", *name.split()]) for name in OTHER_NAMES] == [
        [name] for name in OTHER_NAMES
    ]


def test_chair_counts_captions_and_mentions_and_saying_nothing_recalls_nothing():
    names = ["chair_s", "chair_i", "object_recall"]
    captions = {1: "a cat and a cat on a couch", 2: "a man on a pony", 3: "a meal"}
    assert list(score(captions, REFERENCES, metrics=names).corpus.values()) == [1 / 3, 2 / 5, 3 / 6]
    silent = score(dict.fromkeys(REFERENCES, "a picture"), REFERENCES, metrics=names).corpus
    assert (silent["chair_s"], silent["object_recall"]) == (0, 0)
    assert math.isnan(silent["chair_i"])


@pytest.mark.parametrize(("caption", "share"), [("a boy", 1), ("a lady", 0), ("a rider", 0)])
def test_gender_is_judged_only_where_the_references_name_one(caption, share):
    scores = score(dict.fromkeys(REFERENCES, caption), REFERENCES, metrics=["gender_error_share"])
    assert scores.corpus["gender_error_share"] == share
    assert math.isnan(scores.per_image()[3]["gender_error_share"])


def test_fragments_follow_the_training_captions_and_repeats_are_of_content_words():
    captions = {1: "a dog with a", 2: "a horse and a horse", 3: "a man with a pizza"}
    names = ["dangling_share", "repeat_share"]
    for wording, dangling in (("a man with a thing{}", 1 / 3), ("thing{} with a", 0)):
        training = [[wording.format(n)] for n in range(40)]
        submission = Submission(captions, GroundTruth(REFERENCES, "word", training))
        assert list(score_submission(submission, names).corpus.values()) == [dangling, 1 / 3]


def test_the_interval_of_words_used_has_the_spread_of_new_test_sets():
    generator, ranks = random.Random(0), range(1, 3000)
    weights = [rank**-1.5 for rank in ranks]

    def new_scores():
        words = [f"w{rank}" for rank in generator.choices(ranks, weights, k=5 * 100)]
        captions = {image: " ".join(words[image::100]) for image in range(100)}
        found = score(captions, dict.fromkeys(captions, ("a dog",)), metrics=["words_used"])
        assert found.corpus["words_used"] == len(set(words))
        return found

    sets = [new_scores() for _ in range(60)]
    spread = np.std([each.corpus["words_used"] for each in sets])
    widths = [np.ptp(each.intervals(samples=200)["words_used"]) for each in sets]
    assert 0.85 < np.mean(widths) / (2 * 1.96 * spread) < 1.4


@settings(max_examples=40)
@given(st.data())
def test_any_captions_get_shares_in_range_and_a_reference_is_wholly_supported(data):
    words = st.sampled_from(
        ["a", "the", "man", "woman", "dog", "dogs", "hot", "orange", "runs", "."]
    )
    texts = st.lists(words, max_size=6).map(" ".join)
    images = data.draw(st.lists(st.lists(texts, min_size=2, max_size=4), min_size=1, max_size=8))
    references = {number: image[1:] for number, image in enumerate(images)}
    scores = score(
        {n: image[0] for n, image in enumerate(images)}, references, metrics=[*MEASURE_TITLES]
    )
    for name, value in scores.corpus.items():
        assert name in ("mean_length", "words_used") or math.isnan(value) or 0 <= value <= 1
    own = {number: image[0] for number, image in references.items()}
    errors = score(own, references, metrics=["unsupported_share", "chair_s", "gender_error_share"])
    assert not any(value > 0 for value in errors.corpus.values())


@pytest.fixture
def own_metrics():
    yield
    while REGISTRY.code:
        del REGISTRY[REGISTRY.code.popitem()[0]]


def test_a_text_metric_sees_raw_text_and_may_leave_images_out(own_metrics):
    @register_text_metric("stops", lower_is_better=True)
    def stops(images):
        assert images[0].references == tuple(REFERENCES[1])
        return [image.caption.count(".") if image.caption else math.nan for image in images]

    many = score({1: "A dog...", 2: "A horse.", 3: ""}, REFERENCES, metrics=["stops", "Bleu_1"])
    few = score({1: "A cat", 2: "A cow.", 3: ""}, REFERENCES, metrics=["stops", "Bleu_1"])
    assert (many.corpus["stops"], few.corpus["stops"]) == (2, 0.5)
    assert few.merit("stops") > many.merit("stops")
    assert few.gain_over(many, "stops").value == 1.5
    assert few.merit("Bleu_1") < many.merit("Bleu_1")
    assert few.gain_over(many, "Bleu_1").value < 0


def test_a_metric_on_tokens_cannot_change_what_the_others_read(own_metrics):
    register_metric("greedy")(lambda caption, references: caption.clear() or len(references))
    scores = score({1: "a dog", 2: "a"}, REFERENCES, metrics=["greedy", "mean_length"])
    assert scores.corpus == {"greedy": 3.5, "mean_length": 1.5}


@pytest.mark.parametrize("values", [[1.0], None, ["high", "low"], [1, math.inf]])
def test_a_metric_that_gives_anything_but_a_number_for_each_image_is_named(own_metrics, values):
    register_text_metric("odd")(lambda images: values)
    with pytest.raises(InputError, match="The metric odd must give"):
        score({1: "a dog", 2: "a horse"}, REFERENCES, metrics=["odd"])
