"""Runs that are killed, stopped, starved of disk or started twice. The processes are real."""

import os
import random
import resource
import signal
import time

import numpy as np
import pytest

from data_tools.io.tensor_files import read_tensors
from simnet.saved.model_files import read_weights
from simnet.training import loop
from simnet.training.trainer import Trainer
from tests.toy import PRETRAINING, TINY, finish, run_process, start_process

pytestmark = pytest.mark.slow

# Many short steps, with a save after every few, so that many moments fall inside a save.
SLOW = (*TINY, "--batch-size", 3, "--epochs", 3, "--save-minutes", 0)
KEPT = ("model.safetensors", "model.json", "metrics.jsonl")


def wait_for(process, condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline


def stamp(path):
    return path.stat().st_mtime_ns if path.exists() else None


def wait_for_a_save(process, folder):
    before = stamp(folder / "state.safetensors")
    wait_for(process, lambda: time.sleep(0.001) or stamp(folder / "state.safetensors") != before)


def kill_inside_a_write(process, folder, pattern):
    """Freeze it once a file is half written, and kill it if that is still so."""
    while True:
        wait_for(process, lambda: any(folder.glob(pattern)))
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        if any(folder.glob(pattern)):
            return kill(process)
        process.send_signal(signal.SIGCONT)


def kill(process):
    process.kill()
    finish(process, -signal.SIGKILL)


def saved_step(folder):
    return int(read_tensors(folder / "state.safetensors", loop.STATE_VERSION)[0]["step"])


def contents(folder):
    assert not any(folder.glob(".*.partial"))
    return {
        file.name: file.read_bytes() for file in folder.glob("[!.]*") if file.name != "run.json"
    }


@pytest.mark.parametrize(
    "stage", [("pretrain",), ("finetune", "--from-scratch")], ids=lambda s: s[0]
)
def test_a_killed_run_ends_with_the_same_bytes(stage, toy, tmp_path):
    command, out = (*stage, *toy, *SLOW, "--out"), tmp_path / "killed"
    run_process(*command, tmp_path / "whole")
    moments, steps = random.Random(stage[0]), []
    for inside_a_save in (False, True, False):
        process = start_process(*command, out)
        wait_for_a_save(process, out)
        if inside_a_save:
            kill_inside_a_write(process, out, ".*.safetensors.*.partial")
        else:
            time.sleep(moments.uniform(0, 0.02))
            kill(process)
        steps.append(saved_step(out))
    assert steps == sorted(steps)
    assert f"Going on from step {steps[-1]}" in run_process(*command, out)[1]
    assert contents(out) == contents(tmp_path / "whole")
    assert set(KEPT) <= set(contents(out))


def test_a_kill_while_quadruples_are_built_changes_nothing(pretrained, toy, tmp_path):
    cache, out = tmp_path / "cache", tmp_path / "out"
    cache.mkdir()
    (cache / "compiled").symlink_to(f"{os.environ['SIMNET_CACHE']}/compiled")
    command = "pretrain", *toy, *PRETRAINING, "--out", out
    process = start_process(*command, SIMNET_CACHE=cache)
    wait_for(process, lambda: any(cache.glob("quadruples/*/*")))
    kill(process)
    run_process(*command, SIMNET_CACHE=cache)
    assert contents(out) == contents(pretrained)


def test_signals_save_and_a_second_process_is_refused(toy, refusal, tmp_path):
    command = "finetune", "--from-scratch", *toy, *TINY, "--epochs", 10_000, "--out", tmp_path
    step = 0
    for number in (signal.SIGINT, signal.SIGTERM):
        process = start_process(*command)
        try:
            wait_for_a_save(process, tmp_path)
            assert "in use by another process" in refusal(*command)
            assert step < (step := saved_step(tmp_path))
        finally:
            process.send_signal(number)
        assert "Stopped" in finish(process, 128 + number)[1]
        assert saved_step(tmp_path) > step


def test_a_stop_within_an_epoch_is_saved_at_once(toy, simnet, tmp_path, monkeypatch):
    finish_epoch = Trainer.finish_epoch

    def interrupted(trainer, state):
        os.kill(os.getpid(), signal.SIGTERM)
        return finish_epoch(trainer, state)

    monkeypatch.setattr(Trainer, "finish_epoch", interrupted)
    flags = *toy, *SLOW, "--save-minutes", 60, "--out", tmp_path
    assert simnet("finetune", "--from-scratch", *flags)[0] == 128 + signal.SIGTERM
    assert 0 < saved_step(tmp_path) < 48


def test_a_full_disk_leaves_the_last_save_whole(toy, tmp_path):
    command = "finetune", "--from-scratch", *toy, *SLOW, "--out", tmp_path
    process = start_process(*command)
    wait_for_a_save(process, tmp_path)
    kill(process)
    before = (tmp_path / "state.safetensors").read_bytes()

    def small_files_only():  # a write past the limit fails as it would on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

    _, messages = run_process(*command, status=2, preexec_fn=small_files_only)
    assert "state.safetensors: can't be written" in messages
    assert (tmp_path / "state.safetensors").read_bytes() == before
    assert not any(tmp_path.glob(".*.partial"))


def test_a_loss_that_stops_being_finite_ends_the_run(toy, refusal, tmp_path, monkeypatch):
    finish_epoch = Trainer.finish_epoch

    def poisoned(trainer, state):
        if state.step:
            state.weights["tower.words.bias"] *= np.nan
        return finish_epoch(trainer, state)

    monkeypatch.setattr(Trainer, "finish_epoch", poisoned)
    assert "stopped being finite" in refusal(
        "finetune", "--from-scratch", *toy, *SLOW, "--out", tmp_path
    )
    assert saved_step(tmp_path) == 48
    assert all(np.isfinite(array).all() for array in read_weights(tmp_path).values())
