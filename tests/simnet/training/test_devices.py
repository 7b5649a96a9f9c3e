"""Several devices, several hosts, and an accelerator's code paths."""

import json
import os
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

from simnet.saved.model_files import read_weights
from simnet.training import trainer
from tests.simnet.training.test_interruptions import wait_for_a_save
from tests.toy import PRETRAINING, TINY, finish, free_port, run_process, start_process

pytestmark = pytest.mark.slow

# 144 captions in batches of 42, on 4 devices: neither divides evenly.
SHORT = (*TINY, "--epochs", 3)


def devices(count):
    return {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": count}


def rows(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def assert_same_run(folder, other, tolerance=1e-4):
    for row, other_row in zip(rows(folder), rows(other), strict=True):
        assert row["loss"] == pytest.approx(other_row["loss"], rel=tolerance)
    assert rows(folder)[-1].get("samples") == rows(other)[-1].get("samples")
    for name, weight in read_weights(folder).items():
        np.testing.assert_allclose(weight, read_weights(other)[name], atol=100 * tolerance)


def start_hosts(*command, **environment):
    hosts = "--coordinator", f"127.0.0.1:{free_port()}", "--processes", 2, "--process-id"
    return [start_process(*command, *hosts, n, **devices(2), **environment) for n in (0, 1)]


@pytest.fixture(scope="module")
def finetune(toy):
    return "finetune", "--from-scratch", *toy, *SHORT


@pytest.fixture(scope="module")
def on_one_device(finetune, tmp_path_factory):
    out = tmp_path_factory.mktemp("one")
    run_process(*finetune, "--out", out, **devices(1))
    return out


def test_four_devices_match_one(finetune, on_one_device, tmp_path):
    run_process(*finetune, "--out", tmp_path, **devices(4))
    assert_same_run(tmp_path, on_one_device)


def test_pretraining_on_four_devices_matches_one(pretrained, toy, tmp_path):
    run_process("pretrain", *toy, *PRETRAINING, "--out", tmp_path, **devices(4))
    for row, other in zip(rows(tmp_path)[:3], rows(pretrained), strict=False):
        assert row["loss"] == pytest.approx(other["loss"], rel=1e-3)


def test_two_hosts_match_one(finetune, on_one_device, tmp_path):
    first, second = (finish(host)[0] for host in start_hosts(*finetune, "--out", tmp_path))
    assert "CIDEr" in first
    assert "CIDEr" not in second
    assert_same_run(tmp_path, on_one_device)


def test_a_signal_to_one_host_stops_both(finetune, tmp_path):
    hosts = start_hosts(*finetune, "--epochs", 10_000, "--out", tmp_path)
    try:
        wait_for_a_save(hosts[0], tmp_path)
        hosts[1].send_signal(signal.SIGTERM)
        assert all("Stopped" in finish(host, 128 + signal.SIGTERM)[1] for host in hosts)
    finally:
        for host in hosts:
            host.kill()


SHARES = """
import json, sys, jax, numpy as np
from flax import nnx
from simnet import hosts
from simnet.config.training import TrainingConfig
from simnet.training.trainer import Task
from simnet.training.trainer import Trainer

hosts.join_hosts(hosts.HostsConfig(sys.argv[1], 2, int(sys.argv[2])))
read, held = set(), []

class Images:
    def __getitem__(self, numbers):
        read.update(numbers.ravel().tolist())
        return np.float32(numbers)[..., None]

def loss(model, batch, layout):
    jax.debug.callback(lambda rows: held.append(rows.ravel().tolist()), batch["images"])
    return model(batch["images"]).sum(), np.float32(1)

epoch = lambda generator: {"images": np.arange(1, 9)[None]}
task = Task(nnx.Linear(1, 1, rngs=nnx.Rngs(0)), Images(), epoch, loss, None, None)
trainer = Trainer(task, TrainingConfig(epochs=1))
read.clear()
jax.block_until_ready(list(trainer.finish_epoch(trainer.first_state())))
jax.effects_barrier()
print(json.dumps([sorted(read), sorted(held)]))
"""


def test_each_host_reads_its_own_rows_and_each_device_holds_a_quarter():
    address = f"127.0.0.1:{free_port()}"
    hosts = [
        subprocess.Popen(
            [sys.executable, "-c", SHARES, address, number],
            env=os.environ | {name: str(value) for name, value in devices(2).items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for number in "01"
    ]
    assert [json.loads(finish(host)[0].splitlines()[-1]) for host in hosts] == [
        [[1, 2, 5, 6], [[1, 5], [2, 6]]],
        [[3, 4, 7, 8], [[3, 7], [4, 8]]],
    ]


def test_an_accelerators_code_paths_match(
    finetune, on_one_device, simnet_json, tmp_path, monkeypatch
):
    """Resident features and loops of fixed length. On a GPU, these are the real thing."""
    if jax.default_backend() == "cpu":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(trainer, "_fits_on_device", lambda images: True)
    monkeypatch.setattr(trainer, "_STEPS_ON_ACCELERATOR", 3)
    simnet_json(*finetune, "--precision", "float32", "--out", tmp_path)
    assert jax.config.jax_default_matmul_precision == "highest"
    assert_same_run(tmp_path, on_one_device, tolerance=1e-3)


def test_bfloat16_learns_as_float32_does(finetune, on_one_device, simnet_json, tmp_path):
    simnet_json(*finetune, "--precision", "bfloat16", "--out", tmp_path)
    rough, exact = (rows(each)[-1]["loss"] for each in (tmp_path, on_one_device))
    assert rough != exact
    assert rough == pytest.approx(exact, rel=0.05)
    weights = read_weights(tmp_path).items()
    assert {w.dtype.name for name, w in weights if name.startswith("tower.")} == {"float32"}
