import json
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from data_tools.datasets import DataSource, load_dataset
from data_tools.datasets.results import write_results
from data_tools.metrics import METRICS
from tests.toy import TINY

REFERENCES = {
    1: ["A dog runs on the grass.", "A brown dog is running outside."],
    2: ["Two kids.", "Two children play with a ball."],
    3: ["A man's red bicycle leans on a wall.", "A bike by the wall."],
}
EXACT = {image: captions[0] for image, captions in REFERENCES.items()}


def write_coco(path, references):
    images = [{"id": image, "file_name": f"{image:03}.jpg"} for image in references]
    annotations = [{"image_id": i, "caption": c} for i, texts in references.items() for c in texts]
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    return path


def write_entries(path, entries):
    path.write_text(json.dumps([{"image_id": image, "caption": text} for image, text in entries]))
    return path


@pytest.fixture
def command(simnet):
    return partial(simnet, "evaluate")


@pytest.fixture
def evaluate(command, tmp_path):
    def evaluate(entries, *flags, references=REFERENCES):
        results = write_entries(tmp_path / "results.json", entries)
        references = write_coco(tmp_path / "references.json", references)
        return command("--results", results, "--references", references, *flags)

    return evaluate


@pytest.mark.parametrize(
    ("case", "references"),
    [
        ("coco_human", "scoring/coco_human.references.json"),
        ("flickr8k_merge", "flickr8k/Flickr8k.token.txt"),
    ],
)
def test_public_results_get_their_official_scores(command, shared, case, references):
    results = shared / f"data/scoring/{case}.results.json"
    references = shared / "data" / references
    status, out, _ = command("--results", results, "--references", references, "--json")
    assert status == 0
    document = json.loads(out)
    official = json.loads((shared / f"data/scoring/{case}.scores.json").read_text())
    assert {name: document[name] for name in METRICS} == pytest.approx(official, abs=1e-6)
    for name in METRICS:
        low, high = document["intervals"][name]
        assert 0.9 * official[name] < low < official[name] < high < 1.1 * official[name]


def test_it_needs_neither_jax_nor_java(tmp_path):
    results = write_entries(tmp_path / "results.json", EXACT.items())
    references = write_coco(tmp_path / "references.json", REFERENCES)
    arguments = ["--results", results, "--references", references, "--json"]
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "simnet.evaluate", *arguments],
        env=os.environ | {"PATH": str(tmp_path), "JAVA_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert json.loads(process.stdout)["METEOR"] == pytest.approx(1)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "numba" in imported
    assert not imported & {"jax", "flax", "optax", "torch", "nltk", "sklearn"}


def test_the_table_is_scaled_by_100(evaluate):
    status, out, _ = evaluate(EXACT.items())
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines()[1:8]}
    assert status == 0
    assert tuple(rows) == METRICS
    assert rows["ROUGE_L"] == ["100.0", "100.0", "to", "100.0"]


def test_an_empty_caption_scores_zero(evaluate):
    status, out, err = evaluate((EXACT | {2: ""}).items(), "--json", "--per-image")
    first, empty, _ = json.loads(out)["per_image"]
    assert status == 0
    assert empty.items() >= {"image_id": 2, "caption": "", **dict.fromkeys(METRICS, 0)}.items()
    assert (empty["missed_share"], empty["unsupported_share"]) == (1, None)
    assert first["Bleu_4"] == pytest.approx(1)
    assert "empty captions score 0: 1 of 3" in err


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (9, "results.json, entry 4: image 9 is not among the references"),
        (2, "results.json, entry 4: image 2 is repeated from entry 2"),
        ("002.jpg", 'results.json, entry 4: image "002.jpg" is repeated from entry 2'),
    ],
)
def test_an_unknown_or_repeated_image_is_an_error(evaluate, image, message):
    status, out, err = evaluate([*EXACT.items(), (image, "a cat")])
    assert (status, out) == (2, "")
    assert message in err


def test_cider_of_one_image_is_undefined_without_frequencies(evaluate, tmp_path):
    alone = [(1, "a dog is running")]
    _, out, err = evaluate(alone, "--json")
    assert json.loads(out)["CIDEr"] is None
    assert json.loads(out)["intervals"]["Bleu_1"] == [None, None]
    assert "CIDEr is undefined" in err
    assert evaluate(alone)[1].splitlines()[7].split() == ["CIDEr", "undefined"]

    _, out, _ = evaluate(alone, "--json", "--frequencies", tmp_path / "references.json")
    _, together, _ = evaluate((EXACT | dict(alone)).items(), "--json", "--per-image")
    assert json.loads(out)["CIDEr"] == pytest.approx(json.loads(together)["per_image"][0]["CIDEr"])


def test_a_baseline_gets_a_paired_test(evaluate, tmp_path):
    references = {image: [f"a dog{image} runs on the grass"] for image in range(30)}
    exact = [(image, texts[0]) for image, texts in references.items()]
    baseline = write_entries(tmp_path / "baseline.json", [(i, "a cat") for i in references])
    _, out, _ = evaluate(exact, "--baseline", baseline, "--json", references=references)
    document = json.loads(out)
    difference = document["differences"]["ROUGE_L"]
    assert difference["value"] == pytest.approx(1 - document["baseline"]["ROUGE_L"])
    assert difference["p_value"] == pytest.approx(1 / 1001)
    _, out, _ = evaluate(exact, "--baseline", baseline, references=references)
    assert out.splitlines()[7].split()[-1] == "0.001"


def test_the_order_of_rows_changes_nothing(evaluate):
    entries = [(1, "a dog outside"), (2, "two kids play"), (3, "a red bike")]
    assert evaluate(entries, "--json") == evaluate(entries[::-1], "--json")


def test_odd_captions_stay_on_their_own_rows(evaluate):
    entries = [(1, "a dog\r\nruns ||| on\tthe grass \ud83d"), (2, "two kids"), (3, "a\u2028bike")]
    status, out, _ = evaluate(entries, "--per-image")
    header, *rows = (line.split("\t") for line in out.split("\n\n")[0].splitlines())
    assert status == 0
    assert [row[0] for row in rows] == ["1", "2", "3"]
    assert rows[1][header.index("ROUGE_L")] == "100.0"
    assert rows[0][-1] == "a dog runs ||| on the grass \ufffd"


def test_chinese_is_scored_by_character_and_the_output_says_so(evaluate):
    references = {1: ["一只狗在跑。"], 2: ["两个孩子"]}
    entries = [(1, "一只猫在跑"), (2, "两个孩子")]
    found = json.loads(evaluate(entries, "--json", references=references)[1])
    assert (found["Bleu_1"], found["tokens"]) == (pytest.approx(8 / 9), "character")
    assert "scores are on characters" in evaluate(entries, references=references)[1]
    by_word = evaluate(entries, "--tokens", "word", "--json", references=references)
    assert json.loads(by_word[1])["Bleu_1"] == pytest.approx(1 / 2)
    assert "--tokens character" in by_word[2]


def test_german_gets_no_meteor_and_no_chair(evaluate):
    references = {1: ["Ein Hund läuft über die Wiese."], 2: ["Zwei Kinder spielen im Garten."]}
    german = partial(evaluate, [(1, "ein Hund läuft"), (2, "zwei Katzen")], references=references)
    found = json.loads(german("--json")[1])
    assert (found["METEOR"], found["intervals"]["METEOR"]) == (None, [None, None])
    assert not found.keys() & {"chair_s", "chair_truth", "gender_error_share"}
    assert 0 < found["unsupported_share"] < 0.5
    table = german("--per-image")[1].rpartition("\n\n")[0]
    assert "Bleu_4" in table
    assert "METEOR" not in table
    for name in ("METEOR", "chair_s"):
        status, _, err = german("--metrics", "CIDEr", name)
        assert (status, f"{name} is only for English" in err) == (2, True)


@pytest.mark.parametrize(
    "flags", [("--bootstrap-samples", 0), ("--seed", -1), ("--baseline", "absent.json")]
)
def test_a_bad_flag_is_named(evaluate, flags):
    status, _, err = evaluate(EXACT.items(), *flags)
    assert status == 2
    assert any(str(flag) in err for flag in flags)


@pytest.mark.slow
def test_the_image_text_score_needs_no_references_and_prefers_the_right_captions(
    simnet_json, tmp_path
):
    photos = load_sample_images().filenames
    names, texts = [Path(path).name for path in photos], ["a temple by a lake", "an orange flower"]
    for name, captions in (("right", texts), ("swapped", texts[::-1])):
        write_results(tmp_path / f"{name}.json", dict(zip(names, captions, strict=True)))
    files = "--results", tmp_path / "right.json", "--baseline", tmp_path / "swapped.json"
    found = simnet_json(
        "evaluate", *files, "--images", Path(photos[0]).parent, "--image-text", "--per-image"
    )
    assert list(found["intervals"]) == ["image_text"]
    assert found["image_text"] == pytest.approx(
        np.mean([row["image_text"] for row in found["per_image"]])
    )
    assert found["differences"]["image_text"]["value"] > 0.05


INPUTS = Path(__file__).parents[1] / "inputs"


def sample(results, references):
    return "--results", INPUTS / "results" / results, "--references", INPUTS / references


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        (
            sample(
                "number-for-coco-name/results.json",
                "results/number-for-coco-name/coco_karpathy_test.json",
            ),
            "",
        ),
        (sample("marked.json", "annotations/clean.csv"), "dropped: startseq endseq"),
    ],
)
def test_samples_that_have_the_same_scores(command, files, warning):
    status, output, messages = command(*files, "--json", "--metrics", "Bleu_4", "CIDEr")
    scores = json.loads(output)
    assert (status, warning in messages) == (0, True)
    assert (round(scores["Bleu_4"], 3), round(scores["CIDEr"], 3)) == (0.407, 2.983)


def test_ids_that_only_count_the_entries_are_refused(refusal):
    files = sample("counter-ids/results.json", "results/counter-ids/references.json")
    assert '"images/007.jpg", but its "image_id" "1" is fox.jpg' in refusal("evaluate", *files)


def test_plain_chinese_results_fit_segmented_references(simnet_json):
    files = sample("unsegmented/results.json", "results/unsegmented/references.json")
    assert simnet_json("evaluate", *files)["Bleu_4"] == pytest.approx(1)


def test_references_get_no_warning_about_splits(command):
    folder = "number-for-coco-name"
    files = sample(f"{folder}/results.json", f"results/{folder}/coco_karpathy_test.json")
    assert command(*files, "--metrics", "CIDEr")[::2] == (0, "")


@pytest.fixture
def on_splits(command, tmp_path):
    """Images 0 to 9 are for training, 10 to 19 for validation and 20 to 39 for testing."""
    splits = ["train"] * 10 + ["val"] * 10 + ["test"] * 20
    rows = [f"{n}.jpg,{split},a dog number {n} runs" for n, split in enumerate(splits)]
    (tmp_path / "splits.csv").write_text("\n".join(["image,split,caption", *rows]))

    def on_splits(images, *flags, baseline=None):
        for name, numbers in (("ours", images), ("theirs", baseline or ())):
            write_entries(tmp_path / f"{name}.json", [(f"{n}.jpg", f"dog {n}") for n in numbers])
        flags += ("--baseline", tmp_path / "theirs.json") if baseline else ()
        files = "--results", tmp_path / "ours.json", "--references", tmp_path / "splits.csv"
        status, out, err = command(*files, "--metrics", "CIDEr", *flags)
        return out if status == 0 else f"status {status}: {err}"

    return on_splits


def test_a_subset_of_a_split_is_named_as_one_or_refused(on_splits):
    assert on_splits(range(20, 40), "--split", "test").startswith("20 test images")
    assert on_splits(range(20, 25)).startswith("5 of 20 test images")
    found = json.loads(on_splits(range(20, 25), "--json"))
    assert (found["images"], found["images_available"], found["split"]) == (5, 20, "test")
    assert re.match(
        "status 2.*lacks 15 of the 20 test", on_splits(range(20, 25), "--split", "test")
    )
    assert re.match("status 2.*not in the val split", on_splits(range(10, 21), "--split", "val"))
    assert re.match("status 2.*20 test and 2 val images", on_splits(range(18, 40)))


def test_a_baseline_is_compared_on_the_images_that_both_have(on_splits):
    out = on_splits(range(20, 36), baseline=range(24, 40))
    assert out.startswith("12 of 20 test images")
    assert "baseline has no caption for were left out: 4" in out
    both = on_splits(range(24, 36), baseline=range(24, 36))
    assert out.splitlines()[1] == both.splitlines()[1]
    whole = on_splits(range(20, 40), "--split", "test", baseline=range(24, 40))
    assert re.match("status 2.*theirs.json lacks 4 of the 20 test", whole)
    assert "none of the scored images" in on_splits(range(20, 30), baseline=range(30, 40))


def test_references_without_splits_are_scored_whole_or_by_a_drawn_split(evaluate, tmp_path):
    references = {image: [f"a dog number {image}"] for image in range(100)}
    entries = [(image, "a dog") for image in references]
    scored = partial(evaluate, references=references)
    assert scored(entries)[1].startswith("100 images")
    assert scored(entries[:50])[1].startswith("50 of 100 images")
    drawn = load_dataset(DataSource(tmp_path / "references.json"), need_images=False).split("test")
    held_out = [(example.id, "a dog") for example in drawn]
    assert scored(held_out[1:])[1].startswith(f"{len(drawn) - 1} of {len(drawn)} test images")


def test_saved_results_replace_no_file_of_the_users(evaluate, tmp_path):
    (mine := tmp_path / "mine.json").write_text("[1]")
    assert evaluate(EXACT.items(), "--save-results", mine)[0] == 2
    assert mine.read_text() == "[1]"
    for entries in (EXACT, EXACT | {1: "a cat"}):
        assert evaluate(entries.items(), "--save-results", tmp_path / "new.json")[0] == 0
    assert json.loads((tmp_path / "new.json").read_text())[0]["caption"] == "a cat"


def write_labels(path, objects):
    names = sorted({name for each in objects.values() for name in each})
    document = {
        "images": [{"id": 70 + n, "file_name": f"{n:03}.jpg"} for n in objects],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names)],
        "annotations": [
            {"image_id": 70 + image, "category_id": names.index(name)}
            for image, each in objects.items()
            for name in each
        ],
    }
    path.write_text(json.dumps(document))
    return path


def test_labels_count_as_truth_and_chair_without_them_is_called_an_upper_bound(evaluate, tmp_path):
    entries = [(1, "a dog with a frisbee"), (2, "two kids and a cat"), (3, "a bike")]
    first = write_labels(tmp_path / "first.json", {1: ["dog", "frisbee", "bench"]})
    second = write_labels(tmp_path / "second.json", {2: ["person"], 3: []})
    plain = json.loads(evaluate(entries, "--json")[1])
    assert (plain["chair_s"], plain["chair_truth"]) == (2 / 3, "references")
    found = json.loads(evaluate(entries, "--objects", first, second, "--json")[1])
    assert (found["chair_s"], found["chair_i"], found["chair_truth"]) == (1 / 3, 1 / 5, "labels")
    assert found["object_recall"] == 4 / 7  # not the bench, the ball and the man of image 3
    assert "CHAIRs upper bound" in evaluate(entries)[1]
    assert "upper bound" not in evaluate(entries, "--objects", first, second)[1]

    assert "2 of 3 scored images are not in it" in evaluate(entries, "--objects", first)[2]
    assert "not in the format" in evaluate(entries, "--objects", tmp_path / "references.json")[2]
    unused = evaluate(entries, "--objects", first, second, "--metrics", "CIDEr")
    assert "Leave --objects out" in unused[2]


def test_the_commonest_captions_are_counted_in_any_spelling(evaluate):
    entries = [(1, "A dog."), (2, "two kids"), (3, "a dog")]
    found = json.loads(evaluate(entries, "--json")[1])
    assert found["commonest_captions"] == [{"caption": "a dog", "images": 2}]
    assert (found["words_used"], found["distinct_share"], found["mean_length"]) == (4, 2 / 3, 2)
    assert 'commonest caption is "a dog", for 2 images' in evaluate(entries)[1]


def test_the_example_of_a_metric_that_looks_at_the_pictures(simnet_json, refusal, tmp_path):
    for name in ("red", "green", "blue"):
        Image.new("RGB", (40, 30), name).save(tmp_path / f"{name}.png")
    captions = {"red.png": "Red, and some BLUE.", "green.png": "a green field", "blue.png": "a sky"}
    results = "--results", write_entries(tmp_path / "results.json", captions.items())
    plugin = "--plugin", Path(__file__).parents[2] / "docs/examples/unseen_colours.py"
    found = simnet_json("evaluate", *plugin, *results, "--images", tmp_path, "--per-image")
    assert [row["unseen_colours"] for row in found["per_image"]] == [0.5, 0, None]
    assert found["unseen_colours"] == 0.25
    assert "needs references" in refusal(
        "evaluate", *plugin, *results, "--images", tmp_path, "--metrics", "unseen_colours", "CIDEr"
    )


@pytest.mark.slow
def test_an_error_measure_chooses_the_epoch_in_which_it_is_lowest(toy, simnet_json, tmp_path):
    flags = "--from-scratch", "--epochs", 6, "--selection-metric", "missed_share", "--out", tmp_path
    result = simnet_json("finetune", *toy, *TINY, *flags)
    shares = [json.loads(row)["missed_share"] for row in (tmp_path / "metrics.jsonl").open()]
    assert result["missed_share"] == shares[result["best_epoch"] - 1] == min(shares) < max(shares)
    scored = simnet_json("evaluate", "--model", tmp_path, "--split", "val")
    assert scored["missed_share"] == pytest.approx(result["missed_share"])
