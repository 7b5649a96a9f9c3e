"""Ignored flags, unsuitable text, damaged files and failing output each get their message."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from simnet import api
from simnet.config.commands import FinetuneConfig, PretrainConfig
from simnet.saved.recorded import configure
from simnet.stages.training_data import load_training_data
from tests.toy import TINY, run_process, write_toy

ROOT = Path(__file__).parents[3]


@pytest.fixture
def results(tmp_path):
    """The flags that score these captions, of which each is also its image's reference."""

    def results(*captions):
        rows = (f"{number}.jpg,train,{text}" for number, text in enumerate(captions))
        (tmp_path / "all.csv").write_text("\n".join(["image,split,caption", *rows]), "utf-8")
        entries = [{"image_id": f"{n}.jpg", "caption": text} for n, text in enumerate(captions)]
        (tmp_path / "results.json").write_text(json.dumps(entries))
        return "--results", tmp_path / "results.json", "--references", tmp_path / "all.csv"

    return results


def test_a_model_is_scored_in_the_tokens_that_were_typed(finetuned, toy, simnet_json, tmp_path):
    unit, saved = ("--tokens", "character"), tmp_path / "results.json"
    found = simnet_json("evaluate", "--model", finetuned, *unit, "--save-results", saved)
    in_characters, in_words = (
        simnet_json("evaluate", "--results", saved, "--references", toy[1], *flags)["CIDEr"]
        for flags in (unit, ())
    )
    assert found["CIDEr"] == in_characters != in_words


@pytest.mark.parametrize(
    "flags",
    [
        ("--n-best", 1),
        ("--beam-size", 3),
        ("--precision", "auto"),
        ("--split", "test"),
        ("--data", "."),
    ],
)
def test_a_flag_that_a_results_file_cannot_obey_is_refused(flags, results, refusal):
    assert flags[0] in refusal("evaluate", *results("a dog", "a cat"), *flags)


def test_a_stated_train_split_is_scored_whole_although_val_is_drawn_from_it(results, simnet_json):
    flags = results(*(f"a dog number {number}" for number in range(30)))
    assert simnet_json("evaluate", *flags, "--metrics", "ROUGE_L")["images"] == 30


def test_two_output_formats_are_refused(refusal):
    assert "--format text" in refusal("caption", "a.jpg", "--json", "--format", "text")


def test_a_given_length_limit_is_warned_of_and_the_default_one_grows(toy, simnet, tmp_path):
    flags = *TINY, "--from-scratch", "--epochs", 1, "--out"
    messages = simnet("finetune", *toy, "--max-length", 2, *flags, tmp_path / "cut")[2]
    assert "past the length limit (raise --max-length): 57.1%" in messages
    assert "past the length limit" in simnet("evaluate", "--model", tmp_path / "cut")[2]

    config = configure(
        FinetuneConfig,
        {"from_scratch": True, "out": tmp_path / "long"}
        | data_of(tmp_path, "a {} {}" + " runs" * 27),
    )
    assert load_training_data(config, "float32").text.max_length == 30


def data_of(folder, wording, **words):
    _, data, _, features = write_toy(folder, wordings=[wording], **words)
    return {"data": data, "features": features}


@pytest.mark.parametrize(
    ("command", "flags", "needed"),
    [
        ("finetune", ("--from-scratch", "--guidance", 3), "--index"),
        ("finetune", ("--from-scratch", "--encoder-rate", 0.1), "--train-encoder"),
        ("finetune", ("--from-scratch", "--extend-vocabulary"), "--init"),
        ("finetune", ("--from-scratch", "--freeze-embedding"), "--word-vectors"),
        ("finetune", ("--from-scratch", "--grid", 3), "an AT or TF layer"),
        ("pretrain", ("--objective", "embedding", "--pairs", 50), "an --objective that trains"),
        ("pretrain", ("--objective", "embedding", "--batch-size", 8), "an --objective that trains"),
        ("pretrain", ("--tower-output", "words"), "--objective paper"),
    ],
)
def test_a_flag_that_would_do_nothing_is_an_error(command, flags, needed, toy, refusal, tmp_path):
    assert f"does nothing without {needed}" in refusal(command, *toy, *flags, "--out", tmp_path)


def test_text_without_spaces_is_split_into_characters_unless_words_are_asked_for(tmp_path):
    flags = data_of(tmp_path, "一只{}色的{}", colours="红绿蓝", animals="狗猫鸟狐") | {
        "out": tmp_path
    }
    units = [
        load_training_data(configure(PretrainConfig, flags | given), "float32").text.tokens
        for given in ({}, {"tokens": "word"})
    ]
    assert units == ["character", "word"]


def test_ten_images_choose_their_epoch_by_the_loss_and_are_too_few_to_adapt(
    finetuned, simnet, refusal, tmp_path
):
    _, table, _, features = write_toy(tmp_path, images=10, colours=("pink", "grey", "tan"), seed=1)
    rows = [line.split(",") for line in table.read_text().splitlines()]
    table.write_text("".join(f"{name},{caption}\n" for name, _, caption in rows))
    flags = "finetune", "--data", table, "--features", features, *TINY, "--epochs", 4, "--out"
    status, output, messages = simnet(*flags, tmp_path / "new", "--from-scratch")
    assert (status, "nan" in output + messages, "frequencies" in messages) == (0, False, False)
    losses = [json.loads(row)["val_loss"] for row in (tmp_path / "new/metrics.jsonl").open()]
    assert f"epoch {losses.index(min(losses)) + 1} is in" in output
    assert "needs 5 validation images" in refusal(*flags, tmp_path / "adapted", "--init", finetuned)


def test_a_stopped_run_says_so_wherever_it_is_used(finetuned, toy, simnet, refusal, tmp_path):
    out = tmp_path / "run"
    with pytest.raises(ZeroDivisionError):
        api.finetune(
            config=finetuned / "config.toml", out=out, on_epoch=lambda r: 1 / (r["epoch"] - 2)
        )
    assert api.evaluate(model=out)["unfinished_run"] == {"epochs_done": 2, "epochs": 12}
    assert api.evaluate(model=finetuned)["unfinished_run"] is None
    assert "unfinished" in simnet("evaluate", "--model", out)[1].lower()
    assert "unfinished" in refusal("export", out, "--out", tmp_path / "copy")
    (out / "run.json").unlink()
    assert api.evaluate(model=out, data=toy[1], features=toy[3])["unfinished_run"]


def test_another_models_description_of_the_same_shape_is_refused(
    finetuned, refusal, simnet, tmp_path
):
    model = shutil.copytree(finetuned, tmp_path / "model")
    document = json.loads((model / "model.json").read_text())
    document["decoding"]["beam_size"] = 1
    (model / "model.json").write_text(json.dumps(document))
    assert simnet("evaluate", "--model", model)[0] == 0
    for change in ({"vocabulary": [*document["vocabulary"][:-1], "owl"]}, {"format_version": 1}):
        (model / "model.json").write_text(json.dumps(document | change))
        assert "model.json was edited, or belongs to another" in refusal(
            "evaluate", "--model", model
        )


def test_a_finished_run_with_cut_weights_is_no_result(finetuned, refusal, tmp_path):
    model = shutil.copytree(finetuned, tmp_path / "model")
    os.truncate(model / "model.safetensors", 5000)
    message = refusal("finetune", "--config", model / "config.toml", "--out", model)
    assert "model.safetensors is damaged" in message


@pytest.mark.slow
def test_a_cut_entry_of_compiled_code_costs_only_time(tmp_path):
    program = "from simnet import runtime; runtime.start(runtime.RuntimeConfig()); import jax; "
    program += "print(jax.jit(lambda x: x + 1)(1))"
    environment = {n: v for n, v in os.environ.items() if not n.startswith("JAX_COMPILATION")}

    def run():
        options = {"env": environment | {"SIMNET_CACHE": str(tmp_path)}, "capture_output": True}
        done = subprocess.run([sys.executable, "-c", program], check=True, **options)
        return done.stdout, done.stderr

    run()
    (entry,) = tmp_path.glob("compiled/jit__lambda*")
    os.truncate(entry, 100)
    assert run() == (b"2\n", b"")


@pytest.mark.slow
def test_an_install_with_nowhere_to_write_scores(results, tmp_path):
    site = tmp_path / "site"
    for name in ("simnet", "data_tools"):
        shutil.copytree(ROOT / name, site / name, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [path for path in site.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()  # a file in the way stops even the root user
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), os.devnull)
    command = "evaluate", *results("a red dog", "one cat"), "--metrics", "ROUGE_L", "--json"
    output, _ = run_process(*command, cwd=site, SIMNET_CACHE="", TMPDIR=tmp_path, **nowhere)
    assert json.loads(output)["ROUGE_L"] == 1
    assert list(tmp_path.glob("simnet-*/numba/*/*.nbc"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs Linux's /dev/full")
@pytest.mark.parametrize("flags", [("--dump",), ("--json",), ("--help",)])
def test_a_full_disk_under_standard_output_is_an_error(flags, toy):
    command = [sys.executable, "-m", "simnet.check", *toy[:2], "--captions-only", *flags]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert "No space left" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names themselves")
def test_a_folder_name_that_is_not_utf8_is_an_error(finetuned, toy, refusal, tmp_path):
    folder = shutil.copytree(finetuned, tmp_path / os.fsdecode(b"caf\xe9"))
    assert "not UTF-8" in refusal("evaluate", "--model", folder)
    assert "not UTF-8" in refusal("pretrain", *toy, "--out", folder / "new")
    assert not (folder / "new").exists()


@pytest.mark.parametrize(
    "flags", [("--per-image",), ("--per-image", "--json"), ("--baseline", "\x1b[2J")]
)
def test_control_codes_never_reach_the_terminal(flags, results, simnet):
    text = "a \x1b]0;dog\x07 \x9b2J \u202e"
    _, output, messages = simnet("evaluate", *results(text, "a cat"), *flags)
    assert "\\u001b" in output + messages
    assert (output + messages).replace("\n", "").replace("\t", "").isprintable()
    if "--json" in flags:
        assert json.loads(output)["per_image"][0]["caption"] == text


def test_caption_advises_only_what_works(finetuned, refusal, simnet, toy):
    message = refusal("caption", "--model", finetuned, ROOT / "tests/inputs/images/fox.jpg")
    assert "simnet evaluate --features" in message
    assert simnet("evaluate", "--model", finetuned, *toy[2:])[0] == 0
