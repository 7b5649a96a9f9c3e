"""Several processes: SLURM's settings, shared work, and stopping together. All are on loopback."""

import os
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from data_tools.errors import InputError
from simnet import peers
from simnet.hosts import HostsConfig, from_slurm, task_gpus
from tests.simnet.training.test_devices import start_hosts
from tests.simnet.training.test_interruptions import wait_for
from tests.toy import TINY, finish, free_port, start_process, write_toy

FOUR_TASKS = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_ID": "0", "SLURM_PROCID": "1"}
FOUR_TASKS |= {"SLURM_JOB_ID": "4099", "SLURM_STEP_NODELIST": "localhost"}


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
    assert from_slurm(HostsConfig(join_tasks=flag), slurm).processes == (4 if joins else 1)


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("n1", "n1"), ("n1,n2", "n1"), ("gpu[03-05,09],cpu1", "gpu03"), ("r[1-2]n[07,09]", "r1n07")],
)
def test_the_first_node_of_a_step_is_the_coordinator(nodes, first):
    found = from_slurm(HostsConfig(), FOUR_TASKS | {"SLURM_STEP_NODELIST": nodes})
    assert found == HostsConfig(f"{first}:61443", 4, 1)


def test_a_flag_that_would_do_nothing_is_refused():
    with pytest.raises(InputError, match="does nothing outside of srun"):
        from_slurm(HostsConfig(join_tasks="on"), {})
    with pytest.raises(InputError, match="does nothing with --coordinator"):
        HostsConfig("127.0.0.1:1", 2, join_tasks="off")


@pytest.mark.parametrize(
    ("tasks", "node", "task", "visible", "gpus"),
    [
        ("1(x2)", 1, 0, "0,1,2,3", [0, 1, 2, 3]),
        ("4(x2)", 0, 2, "0,1,2,3", [2]),
        ("4(x2),2", 2, 1, "4,5,6,7", [2, 3]),
        ("4", 0, 3, "3", None),  # bound to its own GPU
        ("4", 0, 3, "", None),
    ],
)
def test_a_nodes_tasks_share_its_gpus(tasks, node, task, visible, gpus):
    step = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": node, "SLURM_LOCALID": task}
    assert task_gpus(step | {"CUDA_VISIBLE_DEVICES": visible}) == gpus


@pytest.mark.parametrize(
    "asked", [{"SLURM_GPUS_PER_TASK": "a100:2"}, {"SLURM_TRES_PER_TASK": "cpu=8,gres/gpu=2"}]
)
def test_gpus_per_task_are_shared_out_only_if_slurm_binds_none(asked):
    step = {"SLURM_STEP_TASKS_PER_NODE": "2", "SLURM_LOCALID": "1"} | asked
    assert task_gpus(step | {"CUDA_VISIBLE_DEVICES": "0,1"}) is None
    assert task_gpus(step | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}) == [2, 3]


def test_a_busy_port_is_a_clear_error(toy, refusal, tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:  # as JAX holds one
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        hosts = "--coordinator", address, "--processes", 2
        message = refusal("pretrain", *toy, *hosts, "--out", tmp_path)
    assert f"can't listen at {address} (Address already in use)" in message


def test_processes_that_disagree_on_their_number_do_not_meet(monkeypatch):
    monkeypatch.setattr(peers, "MEETING_SECONDS", 0.5)
    address = f"127.0.0.1:{free_port()}"
    with ThreadPoolExecutor() as pool:
        first = pool.submit(peers.admit_others, address, 2)
        with pytest.raises(InputError, match="didn't admit this one"):
            peers.reach_first(address, 1, 3)
        with pytest.raises(InputError, match="Process 1 didn't reach"):
            first.result()


def listeners(port):
    """The addresses at which this machine listens on a port, in the hexadecimal of Linux."""
    tables = [path.read_text() for path in Path("/proc/net").glob("tcp*")]
    return re.findall(rf"(\w+):{port:04X} 0+:0000 0A", "".join(tables))


@pytest.mark.slow
@pytest.mark.parametrize(("number", "stop"), [(0, signal.SIGINT), (1, signal.SIGTERM)])
def test_waiting_for_other_hosts_says_so_and_obeys_signals(number, stop, toy, tmp_path):
    hosts = "--coordinator", f"127.0.0.1:{free_port()}", "--processes", 2, "--process-id", number
    host = start_process("pretrain", *toy, *hosts, "--out", tmp_path)
    assert host.stderr.readline().startswith("Waiting")
    host.send_signal(stop)
    assert host.wait(30) == 128 + stop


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
def test_sruns_tasks_listen_at_one_address_and_notice_a_killed_task(from_pictures, tmp_path):
    command, environment = from_pictures
    port = free_port()
    environment |= FOUR_TASKS | {"SLURM_STEP_NUM_TASKS": 3, "JAX_COORDINATOR_PORT": port}
    hosts = [
        start_process(
            *command, "--out", tmp_path / "out", **environment | {"SLURM_PROCID": n}, PAUSE=300
        )
        for n in range(3)
    ]
    try:
        wait_for(hosts[0], lambda: time.sleep(0.1) or (tmp_path / "log").exists())
        assert [address[-8:] for address in listeners(port)] == ["0100007F"]  # 127.0.0.1
        hosts[1].kill()
        for host in (hosts[0], hosts[2]):
            assert "process 1 was killed" in finish(host, 1)[1]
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
