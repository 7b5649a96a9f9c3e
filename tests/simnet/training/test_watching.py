"""Curves, early stopping, a subset of the data, and more epochs."""

import json
import resource
import shlex
import shutil
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from data_tools.errors import InputError
from simnet import api
from simnet.saved.model_files import read_model_files
from simnet.saved.runs import read_steps
from simnet.training import loop
from simnet.training.curves import EventFile
from tests.toy import TINY


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def events(folder):
    """Each tag's steps and values, as TensorBoard's own reader finds them in all the files."""
    found = {}
    for file in folder.rglob("*tfevents*"):
        for event in EventFileLoader(str(file)).Load():
            for value in event.summary.value:
                (content,) = value.tensor.float_val or value.tensor.string_val
                found.setdefault(value.tag, []).append((event.step, content))
    return found


@pytest.fixture
def finetune(toy):
    return "finetune", "--from-scratch", *toy, *TINY


def test_a_resumed_run_has_each_point_of_its_curves_once(finetune, simnet, tmp_path, monkeypatch):
    command = *finetune, "--epochs", 3, "--tensorboard", "--out"
    assert simnet(*command, tmp_path / "whole")[0] == 0
    save = loop.save_state

    def fail_in_the_second_epoch(folder, state, history):
        if len(history.epochs) == 2:
            raise OSError("No space left on device")
        save(folder, state, history)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "save_state", fail_in_the_second_epoch)
        assert simnet(*command, tmp_path / "broken")[0] == 2
    assert "Going on" in simnet(*command, tmp_path / "broken")[2]
    curves, epochs = events(tmp_path / "broken"), rows(tmp_path / "broken/metrics.jsonl")
    assert curves == events(tmp_path / "whole")
    assert [row["step"] for row in epochs] == [4, 8, 12]  # 144 captions in batches of 42
    for tag, name, scale in (("val/loss", "val_loss", 1), ("val/CIDEr", "CIDEr", 100)):
        expected = [(row["step"], scale * row[name]) for row in epochs]
        np.testing.assert_allclose(curves[tag], expected, rtol=1e-6)
    assert (
        epochs[-1]["samples"][0]["caption"] in curves["val/captions/text_summary"][-1][1].decode()
    )
    assert 0.02 > epochs[0]["learning_rate"] > epochs[1]["learning_rate"]


def test_only_simnets_own_event_files_are_replaced(tmp_path):
    EventFile(tmp_path).close()
    (earlier,) = tmp_path.iterdir()
    earlier.rename(tmp_path / "events.out.tfevents.1.node.simnet")
    (mine := tmp_path / "events.out.tfevents.1.node").write_bytes(b"my own")
    EventFile(tmp_path).close()
    assert (len(list(tmp_path.iterdir())), mine.read_bytes()) == (2, b"my own")


def test_a_failed_write_of_events_is_an_error_and_no_hang(tmp_path):
    file, limits = EventFile(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)

    def write_past_the_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            for step in range(1000):
                file.add_scalar("train/loss", 1.0, step)
        finally:
            file.close()
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.raises(InputError, match=r"File too large.*leave --tensorboard out"):
        write_past_the_limit()


@pytest.mark.parametrize(
    ("text", "is_damaged"),
    [
        (b'{"step": 1}\n{"step": 2}\n{"st', False),
        (b'{"step": 1}\r\n\r\n{"step": 2}', False),
        (b'{"step": 1}\n\x00\xff\n{"step": 2}', True),
        (b'{"step": 1}\n{"step": 2}\n[3]\n', True),
    ],
    ids=["cut", "edited", "bytes", "no row"],
)
def test_only_a_cut_last_step_is_passed_over_in_silence(text, is_damaged, tmp_path, capsys):
    (tmp_path / "steps.jsonl").write_bytes(text)
    assert read_steps(tmp_path) == [{"step": 1}, {"step": 2}]
    assert ("leave out 1 of its lines" in capsys.readouterr().err) == is_damaged


def test_the_validation_loss_is_the_log_of_evaluates_perplexity(finetuned, simnet_json):
    best = json.loads((finetuned / "run.json").read_text())["result"]["best_epoch"]
    scores = simnet_json("evaluate", "--model", finetuned, "--split", "val")
    loss = rows(finetuned / "metrics.jsonl")[best - 1]["val_loss"]
    assert loss == pytest.approx(np.log(scores["perplexity"]), rel=1e-4)


def test_patience_stops_after_that_many_epochs_without_a_gain(finetune, simnet, tmp_path):
    status, _, messages = simnet(*finetune, "--epochs", 40, "--patience", 2, "--out", tmp_path)
    scores = [row["CIDEr"] for row in rows(tmp_path / "metrics.jsonl")]
    assert (status, "Stopping early" in messages) == (0, True)
    assert np.argmax(scores) == len(scores) - 3


def test_a_limit_takes_a_subset_that_a_higher_one_holds_too(toy, tmp_path):
    kept = []
    for limit in (10, 20):
        out = tmp_path / str(limit)
        options = {"objective": "embedding", "limit": limit, "out": out}
        api.pretrain(data=toy[1], features=toy[3], **options)
        _, weights, keys, _ = read_model_files(out)
        assert weights["index.images"] == limit
        kept.append(set(keys.images.tolist()))
    assert kept[0] < kept[1]


def test_the_message_shows_how_to_add_epochs(finetuned, pretrained, refusal, simnet_json, tmp_path):
    out = shutil.copytree(finetuned, tmp_path / "a run")
    message = refusal("finetune", "--init", pretrained, *TINY, "--epochs", 14, "--out", out)
    (line,) = (line for line in message.splitlines() if "simnet finetune" in line)
    result = simnet_json(*shlex.split(line)[1:])
    assert len(rows(out / "more/metrics.jsonl")) == 2
    assert result["CIDEr"] >= json.loads((out / "run.json").read_text())["result"]["CIDEr"]


def test_a_missing_extra_gets_its_install_command(finetune, refusal, tmp_path, monkeypatch):
    for package in ("tensorboardX", "flask"):
        monkeypatch.setitem(sys.modules, package, None)
    assert 'pip install ".[tensorboard]"' in refusal(*finetune, "--tensorboard", "--out", tmp_path)
    assert not any(tmp_path.iterdir())
    assert 'pip install ".[app]"' in refusal("app")
