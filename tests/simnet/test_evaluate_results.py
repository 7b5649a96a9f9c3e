import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_sample_images

from data_tools.datasets.results import write_results
from data_tools.metrics import METRICS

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
    for name, (low, high) in document["intervals"].items():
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
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines()[1:]}
    assert status == 0
    assert tuple(rows) == METRICS
    assert rows["ROUGE_L"] == ["100.0", "100.0", "to", "100.0"]


def test_an_empty_caption_scores_zero(evaluate):
    status, out, err = evaluate((EXACT | {2: ""}).items(), "--json", "--per-image")
    first, empty, _ = json.loads(out)["per_image"]
    assert status == 0
    assert empty == {"image_id": 2, "caption": "", **dict.fromkeys(METRICS, 0)}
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
    assert evaluate(alone)[1].splitlines()[-1].split() == ["CIDEr", "undefined"]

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
    assert out.splitlines()[-1].split()[-1] == "0.001"

    status, _, err = evaluate(exact[1:], "--baseline", baseline, references=references)
    assert status == 2
    assert "baseline.json: a paired test needs the same images" in err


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


def test_chinese_is_scored_by_character_with_a_warning_about_meteor(evaluate):
    references = {1: ["一只狗在跑。"], 2: ["两个孩子"]}
    entries = [(1, "一只猫在跑"), (2, "两个孩子")]
    _, out, err = evaluate(entries, "--tokens", "character", "--json", references=references)
    assert json.loads(out)["Bleu_1"] == pytest.approx(8 / 9)
    assert "METEOR is for English" in err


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


def test_results_without_spaces_are_pointed_to_character_tokens(command):
    files = sample("unsegmented/results.json", "results/unsegmented/references.json")
    assert "--tokens character" in command(*files, "--metrics", "CIDEr")[2]


def test_references_get_no_warning_about_splits(command):
    folder = "number-for-coco-name"
    files = sample(f"{folder}/results.json", f"results/{folder}/coco_karpathy_test.json")
    assert command(*files, "--metrics", "CIDEr")[::2] == (0, "")
