"""pretrain, finetune and evaluate, as users run them."""

import json
import shutil
import unicodedata

import numpy as np
import pytest

from data_tools.features.files import FeatureFile, Features, write_features
from data_tools.metrics import METRICS
from simnet import Captioner, InputError
from simnet.config.commands import FinetuneConfig, PretrainConfig
from simnet.models.weights import weights_of
from simnet.parts.model import CAPTIONER, PRETRAINED
from simnet.saved.model_files import read_weights
from simnet.saved.models import read_model
from simnet.saved.recorded import configure
from tests.simnet.models import plain
from tests.toy import ANIMALS, COLOURS, PRETRAINING, TINY, WORDINGS, write_toy

QUICK = (*TINY, "--epochs", 1)


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def test_pretraining_beats_the_mean_and_moves_every_weight_of_the_tower(pretrained):
    errors = read(pretrained / "run.json")["result"]["errors"]
    assert max(errors["network"]["all"], errors["cos"]["all"]) < errors["mean"]["all"] / 2
    assert set(errors["network"]) == {"all", *METRICS}
    first = weights_of(read_model(pretrained, PRETRAINED).new_decoder(0, "float32"))
    saved = read_weights(pretrained)
    assert [name for name in first if np.array_equal(first[name], saved[f"tower.{name}"])] == []
    with np.load(pretrained / "quadruples.npz") as file:
        assert file["psi"].shape == (len(file["pairs"]), 7)


@pytest.mark.slow
def test_a_tower_that_loses_to_cos_gets_a_warning(toy, simnet, tmp_path):
    flags = *PRETRAINING, "--epochs", 1, "--learning-rate", 0, "--out", tmp_path
    status, _, messages = simnet("pretrain", *toy, *flags)
    assert status == 0
    assert "worse than cos alone" in messages


def test_fine_tuning_starts_from_the_pretrained_weights(pretrained, simnet, tmp_path):
    flags = "--init", pretrained, "--out", tmp_path, "--epochs", 1, "--seed", 5
    assert simnet("finetune", *flags, *TINY, "--learning-rate", 0)[0] == 0
    before, after = (
        {n: w for n, w in read_weights(folder).items() if n.startswith("tower.")}
        for folder in (pretrained, tmp_path)
    )
    np.testing.assert_equal(after, before)


def test_the_captioner_names_what_unseen_images_show(finetuned, simnet_json, tmp_path):
    scores = simnet_json("evaluate", "--model", finetuned, "--save-results", tmp_path / "r.json")
    results = read(tmp_path / "r.json")
    assert [int(row["image_id"][:3]) for row in results] == list(range(72, 96))
    for number, row in enumerate(results, start=72):
        assert f"{COLOURS[number % 3]} {ANIMALS[number % 4]}" in row["caption"]
    assert (scores["novel_share"], scores["unfinished_share"]) == (0, 0)
    assert scores["words_used"] == len({word for row in results for word in row["caption"].split()})

    data = read(finetuned / "run.json")["settings"]["data"]
    again = simnet_json("evaluate", "--results", tmp_path / "r.json", "--references", data)
    assert [again[name] for name in METRICS] == [scores[name] for name in METRICS]


def test_perplexity_is_that_of_the_plain_form(finetuned, toy, simnet_json):
    saved, numbers = read_model(finetuned, CAPTIONER), np.repeat(np.arange(72, 96), 3)
    texts = [
        WORDINGS[row % 3].format(COLOURS[n % 3], ANIMALS[n % 4]) for row, n in enumerate(numbers)
    ]
    targets = saved.tokenizer.vocabulary.encode([text.split() for text in texts], 8)
    features = FeatureFile(toy[3]).read().values[numbers]
    total = plain.losses(saved.shape, saved.weights, features, targets).sum()
    perplexity = simnet_json("evaluate", "--model", finetuned)["perplexity"]
    assert perplexity == pytest.approx(np.exp(total / (targets >= 0).sum()), rel=1e-4)


def test_one_caption_for_every_image_gets_a_warning(toy, simnet, tmp_path):
    write_features(
        tmp_path / "flat.npz", Features(FeatureFile(toy[3]).names, np.ones((96, 7), "f4"))
    )
    flags = (
        *toy,
        *TINY,
        "--epochs",
        2,
        "--features",
        tmp_path / "flat.npz",
        "--out",
        tmp_path / "out",
    )
    assert "the same caption for 24 of 24" in simnet("finetune", "--from-scratch", *flags)[2]


def test_the_kept_model_is_the_best_epoch(finetuned, simnet_json):
    rows = [json.loads(line) for line in (finetuned / "metrics.jsonl").read_text().splitlines()]
    assert [row["epoch"] for row in rows] == list(range(1, 13))
    assert rows[-1]["loss"] < rows[0]["loss"] / 2
    scores = simnet_json("evaluate", "--model", finetuned, "--split", "val")
    assert scores["CIDEr"] == max(row["CIDEr"] for row in rows)


def test_other_references_change_no_prediction(finetuned, toy, simnet_json, tmp_path):
    other = write_toy(tmp_path, wordings=("nothing like it",))
    first, second = (
        simnet_json("evaluate", "--model", finetuned, "--per-image", *data)["per_image"]
        for data in (toy, other)
    )
    assert [row["caption"] for row in first] == [row["caption"] for row in second]


def test_a_model_needs_only_its_two_files(finetuned, toy, tmp_path, refusal):
    for name in ("model.json", "model.safetensors"):
        shutil.copy(finetuned / name, tmp_path)
        assert str(toy[1].parent).encode() not in (tmp_path / name).read_bytes()
    captioner = Captioner.load(tmp_path)
    [[caption]] = captioner.caption_features(FeatureFile(toy[3]).read(["073.jpg"]).values)
    assert "green cat" in caption.text
    with pytest.raises(InputError, match=r"7 wide.*\(1, 9\)"):
        captioner.caption_features(np.zeros((1, 9)))
    with pytest.raises(InputError, match="can't read images"):
        captioner.caption(np.zeros((9, 9, 3), np.uint8))
    assert "--data" in refusal("evaluate", "--model", tmp_path)


def test_a_finished_command_does_nothing(finetuned, pretrained, simnet):
    def stamps():
        return {file: file.stat().st_mtime_ns for file in finetuned.glob("[!.]*")}

    before = stamps()
    flags = "--init", pretrained, *TINY, "--epochs", 12, "--out", finetuned
    status, output, messages = simnet("finetune", *flags)
    assert (status, stamps()) == (0, before)
    assert "finished already" in messages
    assert "CIDEr" in output


def test_another_run_never_overwrites_a_folder(pretrained, toy, refusal, tmp_path):
    folder = shutil.copytree(pretrained, tmp_path / "run")
    same = *PRETRAINING, "--out", folder
    assert "--epochs: 12 there, 13 now" in refusal("pretrain", *toy, *same, "--epochs", 13)
    named = refusal("pretrain", *toy, *same, "--embedding-size", 5)
    assert "--embedding-size: not given there, 5 now" in named
    other = write_toy(tmp_path, colours=("red", "green", "pink"))
    assert "the data: fingerprint" in refusal("pretrain", *other, *same)
    assert "a run of pretrain" in refusal("finetune", *toy, "--from-scratch", "--out", folder)
    (folder / "run.json").unlink()
    assert "no run.json" in refusal("pretrain", *toy, *same)
    np.testing.assert_equal(read_weights(folder), read_weights(pretrained))


def test_mismatches_name_both_sides(pretrained, finetuned, toy, refusal, tmp_path):
    start = "finetune", "--init", pretrained, "--out", tmp_path / "out"
    assert "--layers ST, but this run has --layers 2ST" in refusal(*start, "--layers", "2ST")
    other = write_toy(tmp_path, animals=("dog", "cat", "owl", "fox", "unused"))
    assert "of 15 tokens, but this data gives another of 15, with new ones: owl" in refusal(
        *start, *other
    )
    wide = Features(FeatureFile(toy[3]).names, np.ones((96, 768), np.float32), "siglip")
    write_features(tmp_path / "wide.npz", wide)
    for command in (start, ("evaluate", "--model", finetuned)):
        message = refusal(*command, "--features", tmp_path / "wide.npz")
        assert "7 wide" in message
        assert "siglip (768 wide)" in message
    assert "'pretrained'" in refusal("evaluate", "--model", pretrained)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_new_words_can_join_a_finished_model(finetuned, simnet_json, tmp_path):
    other = write_toy(tmp_path, animals=("dog", "cat", "owl", "fox"))
    flags = "--init", finetuned, "--extend-vocabulary", *other, *TINY, "--epochs", 4
    simnet_json("finetune", *flags, "--no-adapt", "--out", tmp_path / "out")
    old, new = (read(each / "model.json")["vocabulary"] for each in (finetuned, tmp_path / "out"))
    assert new == [*old, "owl"]
    rows = simnet_json("evaluate", "--model", tmp_path / "out", "--per-image")["per_image"]
    assert "blue owl" in rows[2]["caption"]


@pytest.mark.parametrize(
    ("tokens", "wording", "colours", "animals"),
    [
        ("character", "一只{}色的{}", "红绿蓝", "狗猫鸟狐"),
        ("word", "một {} {}", ("đỏ", "lục", "빨간"), ("chó", "mèo", "고양이", "여우")),
    ],
    ids=["Chinese", "Vietnamese and Korean"],
)
@pytest.mark.slow
def test_other_scripts_train_decode_and_score(tokens, wording, colours, animals, simnet, tmp_path):
    decomposed = [
        [unicodedata.normalize("NFD", word) for word in each] for each in (colours, animals)
    ]
    data = write_toy(tmp_path, 96, [wording] * 3, *decomposed)
    flags = *data, *TINY, "--from-scratch", "--epochs", 10
    assert simnet("finetune", *flags, "--out", tmp_path / "out")[0] == 0
    _, output, _ = simnet("evaluate", "--model", tmp_path / "out", "--json", "--per-image")
    assert json.loads(output)["per_image"][2]["caption"] == wording.format(colours[2], animals[2])
    assert json.loads(output)["Bleu_1"] == pytest.approx(1)
    assert json.loads(output)["tokens"] == tokens
    assert json.loads(output)["METEOR"] is None


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.slow
def test_word_vectors_are_frozen_or_tuned(frozen, toy, simnet, tmp_path):
    (tmp_path / "glove.txt").write_text("fox 0.1 0.2\ngrass -0.01 0.8\nzebra 1 1\n")
    flags = (
        "--preset",
        "merge-tutorial",
        "--embedding-size",
        2,
        "--word-vectors",
        tmp_path / "glove.txt",
    )
    tuning = () if frozen else ("--no-freeze-embedding",)
    status, _, messages = simnet(
        "finetune", *toy, *QUICK, *flags, *tuning, "--out", tmp_path / "out"
    )
    assert status == 0
    assert "covers 2 of 12 words (16.7%)" in messages
    words = read(tmp_path / "out/model.json")["vocabulary"]
    vectors = dict(zip(words, read_weights(tmp_path / "out")["tower.embedding"], strict=True))
    assert np.array_equal(vectors["fox"], np.float32([0.1, 0.2])) == frozen
    assert np.allclose(vectors["fox"], [0.1, 0.2], atol=0.1)
    assert vectors["dog"].any() != frozen


@pytest.mark.slow
def test_the_options_pass_from_pretraining_to_fine_tuning(toy, simnet_json, tmp_path):
    shape = (
        "--layers",
        "ST+CH+MO",
        "--cell",
        "gru",
        "--conditioning",
        "init-inject+par-inject+merge",
    )
    target = "--psi-metrics", "cider", "BLEU-1", "--psi-target", "mean", "--objective", "judge"
    result = simnet_json(
        "pretrain", *toy, *QUICK, *shape, *target, "--shuffle-targets", "--out", tmp_path / "a"
    )
    assert list(result["errors"]["cos"]) == ["all", "mean"]
    assert result["errors"]["cos"]["all"] > 0.7 * result["errors"]["mean"]["all"]
    flags = "--preset", "show-and-tell", "--init", tmp_path / "a", "--epochs", 1
    simnet_json("finetune", *flags, "--out", tmp_path / "b")
    first, second = (read(tmp_path / each / "model.json") for each in "ab")
    assert first["model"] == second["model"]
    assert (second["model"]["cell"], second["decoding"]["beam_size"]) == ("gru", 20)


def test_flags_beat_init_which_beats_the_preset(pretrained, toy, tmp_path):
    typed = {"preset": "merge-tutorial", "data": tmp_path}
    alone = configure(FinetuneConfig, typed | {"learning_rate": 0.002})
    assert (alone.model.hidden_size, alone.training.learning_rate) == (256, 0.002)
    assert (alone.from_scratch, alone.extraction.encoder) == (True, "inception-v3")
    assert configure(PretrainConfig, typed | {"features": toy[3]}).extraction.encoder is None
    started = configure(FinetuneConfig, typed | {"init": pretrained, "max_length": 9})
    assert (started.model.hidden_size, started.text.max_length, started.search.beam_size) == (
        32,
        9,
        1,
    )
    assert started.extraction.features is None  # they belong to the other data
    assert (
        configure(FinetuneConfig, {"init": pretrained, "data": toy[1]}).extraction.features
        == toy[3]
    )


def test_finetune_finds_the_pretrained_tower_or_says_so(pretrained, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Run pretrain first" in refusal("finetune")
    shutil.copytree(pretrained, "checkpoints/pretrain")
    assert configure(FinetuneConfig, {}).model.hidden_size == 32


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--hidden-size", 10**9), "--hidden-size must be"),
        (("--layers", "999ST"), "The limit is 16"),
        (("--beam-size", 10**6), "--beam-size must be"),
        (("--max-length", 10**6), "--max-length must be"),
        (("--learning-rate", "nan"), "--learning-rate must be"),
        (("--min-count", 10**6), "Lower --min-count"),
        (("--no-from-scratch", "--init", "nowhere"), "holds no model"),
        (("--train-encoder",), "leave --features out"),
        (("--out", __file__), "can't be used as a folder"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(
    flags, message, toy, refusal, tmp_path
):
    assert message in refusal("finetune", *toy, "--from-scratch", "--out", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()
