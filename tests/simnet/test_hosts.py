"""Several processes: SLURM's settings, shared work, and stopping together. All are on loopback."""

import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from PIL import Image

from simnet.hosts import HostsConfig, bind_address, joins_tasks, task_gpus
from tests.simnet.training.test_devices import start_hosts
from tests.simnet.training.test_interruptions import wait_for
from tests.toy import TINY, finish, free_port, start_process, write_toy

FOUR_TASKS = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_ID": "0"}


@pytest.mark.parametrize(
    ("flag", "slurm", "joins"),
    [
        ("auto", FOUR_TASKS, True),
        ("off", FOUR_TASKS, False),
        ("auto", {"SLURM_NTASKS": "4"}, False),  # a batch script, outside of srun
        ("auto", FOUR_TASKS | {"SLURM_STEP_ID": "4294967290"}, False),  # salloc
        ("auto", FOUR_TASKS | {"SLURM_PTY_PORT": "1", "SLURM_TASK_PID": "1"}, False),  # srun --pty
        ("on", FOUR_TASKS | {"SLURM_PTY_PORT": "1", "SLURM_TASK_PID": "1"}, True),
    ],
)
def test_which_steps_are_one_run(flag, slurm, joins):
    assert joins_tasks(HostsConfig(join_tasks=flag), slurm) == joins


@pytest.mark.parametrize(
    ("tasks", "node", "task", "visible", "gpus"),
    [
        ("1(x2)", 1, 0, "0,1,2,3", [0, 1, 2, 3]),
        ("4(x2)", 0, 2, "0,1,2,3", [2]),
        ("4(x2),2", 2, 1, "4,5,6,7", [2, 3]),
        ("4", 0, 3, "3", [0]),  # --gpus-per-task=1
        ("4", 0, 3, "", None),
    ],
)
def test_a_nodes_tasks_share_its_gpus(tasks, node, task, visible, gpus):
    step = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": node, "SLURM_LOCALID": task}
    assert task_gpus(step | {"CUDA_VISIBLE_DEVICES": visible}) == gpus


def test_a_name_that_only_its_own_host_takes_for_loopback_is_not_bound(monkeypatch):
    names = {"node1": "127.0.1.1", "node2": "192.0.2.2", "localhost": "127.0.0.1"}
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, _: [[*[0] * 4, [names.get(host, host)]]]
    )
    assert bind_address("node1:1") is None
    assert all(bind_address(each) == each for each in ("node2:1", "localhost:1", "127.0.0.1:1"))


@pytest.mark.parametrize(("status", "requeued"), [(143, True), (2, False), (0, False)])
def test_the_docs_job_is_requeued_when_it_was_stopped(status, requeued, tmp_path):
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    for name, line in (("srun", f"exit {status}"), ("scontrol", 'echo "$@"')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    script = re.search(r"(?s)#!/bin/bash\n.*?(?=```)", page)[0]
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    job = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert (job.stdout, job.returncode) == ("requeue 7\n" * requeued, status)


ENCODER = """
import os, time
from simnet import extend

@extend.register_encoder("colour", width=3, image_size=8)
def encode(pixels):
    with open(os.environ["LOG"], "a") as log:
        log.write(f"{os.getpid()}\\n" * len(pixels))
    time.sleep(float(os.environ["PAUSE"]))
    return pixels.mean(axis=(1, 2))
"""


@pytest.fixture
def from_pictures(tmp_path):
    data = write_toy(tmp_path)[:2]
    for number in range(96):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(tmp_path / f"{number:03}.jpg", "png")
    (tmp_path / "colour.py").write_text(ENCODER)
    encoder = "--plugin", tmp_path / "colour.py", "--encoder", "colour"
    command = "finetune", "--from-scratch", *data, *encoder, *TINY, "--epochs", 1
    return command, {"LOG": tmp_path / "log", "SIMNET_CACHE": tmp_path / "cache"}


@pytest.mark.slow
def test_hosts_divide_the_images_and_an_error_in_the_first_ends_both(from_pictures, tmp_path):
    command, environment = from_pictures
    (tmp_path / "file").touch()
    hosts = start_hosts(*command, "--out", tmp_path / "file/out", **environment, PAUSE=0)
    start = time.monotonic()
    for host in hosts:
        messages = finish(host, 2)[1]
        assert "can't be used as a folder" in messages
    assert time.monotonic() - start < 120
    workers = (tmp_path / "log").read_text().split()
    assert [workers.count(str(host.pid)) for host in hosts] == [36, 36]


@pytest.mark.slow
def test_sigterm_ends_all_hosts_while_they_encode(from_pictures, tmp_path):
    command, environment = from_pictures
    hosts = start_hosts(*command, "--out", tmp_path / "out", **environment, PAUSE=300)
    try:
        wait_for(hosts[0], lambda: time.sleep(0.1) or (tmp_path / "log").exists())
        hosts[1].send_signal(signal.SIGTERM)
        assert [host.wait(60) for host in hosts] == [128 + signal.SIGTERM] * 2
        assert "Devices: 4 x CPU, in 2 processes" in finish(hosts[0], 128 + signal.SIGTERM)[1]
    finally:
        for host in hosts:
            host.kill()


@pytest.mark.slow
def test_a_job_of_an_ablation_waits_for_no_other_task(toy, tmp_path):
    step = FOUR_TASKS | {"SLURM_JOB_ID": 1, "SLURM_NTASKS": 4, "SLURM_PROCID": 1}
    step |= {
        "SLURM_LOCALID": 1,
        "SLURM_STEP_NODELIST": "localhost",
        "JAX_COORDINATOR_PORT": free_port(),
    }
    grid = "--layers", "ST", "--pretraining", "off", "--seeds", 4, "--job", 1, "--jobs", 4
    finish(start_process("ablate", *toy, *TINY, "--epochs", 1, *grid, "--out", tmp_path, **step))
    assert len((tmp_path / "runs.csv").read_text().splitlines()) == 2
