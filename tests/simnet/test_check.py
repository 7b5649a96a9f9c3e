import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

INPUTS = Path(__file__).parents[1] / "inputs"


def sample(name):
    return ["--data", INPUTS / "annotations" / name, "--images", INPUTS / "images"]


CLEAN = sample("clean.csv")


@pytest.fixture
def check(simnet):
    return partial(simnet, "check")


@pytest.fixture
def check_captions(check, tmp_path):
    def check_captions(captions, *flags):
        rows = [f"{number}.jpg,train,{caption}" for number, caption in enumerate(captions)]
        text = "\n".join(["image,split,caption", "held-out.jpg,val,unseen words", *rows])
        (tmp_path / "captions.csv").write_text(text, encoding="utf-8")
        return json.loads(check("--data", tmp_path, "--captions-only", "--json", *flags)[1])

    return check_captions


def test_the_dump_as_a_user_runs_it():
    command = [sys.executable, "-m", "simnet.check", *CLEAN, "--dump"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert result.stderr == ""
    assert result.stdout.splitlines() == [
        "007.jpg\ttest\tnone",
        "007.jpg\ttest\ttwo kids play",
        "cafe.jpg\ttrain\ta café with a closed sign",
        "cafe.jpg\ttrain\tthe owner 's cat sleeps",
        "fox.jpg\tval\ta fox jumps then naps",
        "fox.jpg\tval\ta red fox on grass",
    ]


@pytest.mark.parametrize(
    ("name", "flags", "warning"),
    [
        ("excel-bom-crlf.csv", [], ""),
        ("semicolons-title-row.csv", [], ""),
        ("kaggle-captions.txt", [], ""),
        ("metadata.jsonl", [], ""),
        ("space-for-tab.token.txt", [], ""),
        ("coco-line-break.json", [], ""),
        ("windows-1252.csv", ["--encoding", "cp1252"], ""),
        ("flickr30k-results.csv", [], "line 6\n"),
        ("ghost-image.token.txt", [], "ghost.jpg.1\n"),
        ("empty-caption.csv", [], "line 8, line 9\n"),
    ],
)
def test_each_sample_gives_the_clean_dump(check, name, flags, warning):
    status, output, messages = check(*sample(name), "--dump", *flags)
    assert (status, output) == (0, check(*CLEAN, "--dump")[1])
    assert messages.rpartition(": ")[2] == warning


@pytest.mark.parametrize(
    ("name", "fault"),
    [("windows-1252.csv", "line 4: not utf-8"), ("cut-short.json", "line 1, column 90")],
)
def test_a_sample_that_cannot_be_read_is_refused(check, name, fault):
    status, output, messages = check(*sample(name), "--dump")
    assert (status, output) == (2, "")
    assert f"{name}, {fault}" in messages


@pytest.mark.parametrize("split", ["dev", "test"])
def test_a_missing_image_that_a_held_out_list_names_is_an_error(check, tmp_path, split):
    shutil.copy(INPUTS / "annotations/ghost-image.token.txt", tmp_path)
    (tmp_path / f"Flickr_8k.{split}Images.txt").write_text("fox.jpg\nghost.jpg.1\n")
    status, output, messages = check("--data", tmp_path, "--images", INPUTS / "images", "--dump")
    assert (status, output) == (2, "")
    assert "val or test images are missing" in messages
    assert "ghost.jpg.1" in messages


def test_clean_data_has_no_problems(check):
    status, output, _ = check(*CLEAN, "--json")
    summary = json.loads(output)
    assert (status, summary["images"], summary["captions"], summary["problems"]) == (0, 3, 6, [])
    assert summary["splits"] == {"train": 1, "val": 1, "test": 1}
    assert "3 (1 train, 1 val, 1 test)" in check(*CLEAN)[1]


def test_warnings_go_to_standard_error_and_are_no_failure(check):
    status, output, messages = check(*sample("ghost-image.token.txt"))
    assert status == 0
    assert "ghost.jpg.1" in messages
    assert "ghost.jpg" not in output


def test_every_problem_is_reported_at_once(check, tmp_path):
    shutil.copytree(INPUTS / "images", tmp_path / "images")
    shutil.copy(INPUTS / "images/fox.jpg", tmp_path / "images/twin.jpg")
    shutil.copy(INPUTS / "photos/cut-in-half.jpg", tmp_path / "images")
    rows = [
        "image,split,caption",
        "fox.jpg,train,A fox",
        "fox.jpg,train,",
        "twin.jpg,test,A fox",
        "cafe.jpg,train,A sign",
        "cafe.jpg,val,A cat",
        "cut-in-half.jpg,train,A half",
        "lost.jpg,train,A ghost",
        "gone.jpg,test,A ghost",
        "007.jpg,val,Two kids",
    ]
    (tmp_path / "captions.csv").write_text("\n".join(rows))
    status, output, messages = check("--data", tmp_path, "--json")
    assert status == 2
    assert messages.startswith("error: ")
    cases = [
        "cafe.jpg (train and val)",
        "gone.jpg",
        "cut-in-half.jpg is damaged",
        "line 3",
        "lost.jpg",
        "fox.jpg (train) = twin.jpg (test)",
    ]
    for case, problem in zip(cases, json.loads(output)["problems"], strict=True):
        assert case in problem


def test_the_shares_of_training_words_that_are_lost(check_captions):
    summary = check_captions(
        ["a red fox naps", "a fox", "a dog"], "--min-count=2", "--max-length=2"
    )
    assert summary["training_words"] == {
        "words": 8,
        "vocabulary": 2,
        "share_unknown": 3 / 8,
        "share_cut": 2 / 8,
    }
    rare, cut = summary["problems"]
    assert "--min-count): 37.5%" in rare
    assert "--max-length): 25.0%" in cut


def test_chinese_is_read_as_characters_unless_words_are_asked_for(check_captions):
    captions = ["一只狗在草地上跑", "一只猫在睡觉"]
    assert "--tokens character" in check_captions(captions, "--tokens=word")["problems"][-1]
    assert check_captions(captions, "--min-count=1")["problems"] == []


def test_a_wrong_path_is_one_line_and_status_two(check, tmp_path):
    status, output, messages = check("--data", tmp_path / "typo", "--json")
    assert (status, output, messages.count("\n")) == (2, "", 1)
    assert "typo" in messages
