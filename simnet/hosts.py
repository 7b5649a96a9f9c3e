"""A run in several processes: how they meet, divide work, and stop together.

Outside of training steps they talk through the key-value store of JAX's coordinator. Unlike a
collective, a wait there has no time limit, and a signal can end it.
"""

import io
import ipaddress
import json
import os
import re
import socket
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, wraps
from itertools import count
from typing import Any, Literal, NoReturn, TypeVar

import numpy as np

from data_tools.errors import InputError, check_range
from data_tools.io.progress import say
from simnet.runtime import explain_failure

Run = TypeVar("Run", bound=Callable[..., Any])
Item = TypeVar("Item")

_INTERACTIVE_STEP = "4294967290"  # SLURM_INTERACTIVE_STEP, which is salloc's shell
_POLL_SECONDS, _PARTING_SECONDS = 0.5, 10


@dataclass(frozen=True)
class HostsConfig:
    """Training on several hosts. Under SLURM's srun, these are found without flags."""

    coordinator: str | None = None
    """HOST:PORT at which process 0 listens, and the others can reach it."""
    processes: int = 1
    """How many processes take part."""
    process_id: int = 0
    """This process's number, from 0."""
    join_tasks: Literal["auto", "on", "off"] = "auto"
    """Whether the tasks of an srun step train one model. auto: unless it is a shell."""

    def __post_init__(self) -> None:
        check_range("--processes", self.processes, 1)
        check_range("--process-id", self.process_id, 0, self.processes - 1)
        if (self.processes > 1) != (self.coordinator is not None):
            raise InputError("--coordinator and --processes of 2 or more go together.")
        if self.coordinator and not re.fullmatch(r".+:\d+", self.coordinator):
            raise InputError("--coordinator must be HOST:PORT, as in node1:4242.")


@cache
def join_hosts(config: HostsConfig) -> None:
    """Meet the run's other processes, if it has any. This comes before any other use of JAX."""
    import jax

    options: dict[str, Any] = {"cluster_detection_method": "slurm"}
    if config.coordinator:
        options = {"coordinator_address": config.coordinator, "process_id": config.process_id}
        options["num_processes"] = config.processes
        if config.process_id == 0:
            options["coordinator_bind_address"] = bind_address(config.coordinator)
    elif not joins_tasks(config, os.environ):
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(local_device_ids=task_gpus(os.environ), **options)


def joins_tasks(config: HostsConfig, slurm: Mapping[str, str]) -> bool:
    if config.join_tasks == "off" or int(slurm.get("SLURM_STEP_NUM_TASKS", 1)) < 2:
        return False
    # A step that is started from such a shell inherits its variables, but is the task itself.
    in_shell = "SLURM_PTY_PORT" in slurm and slurm.get("SLURM_TASK_PID") != str(os.getpid())
    is_interactive = in_shell or slurm.get("SLURM_STEP_ID") == _INTERACTIVE_STEP
    return config.join_tasks == "on" or not is_interactive


def task_gpus(slurm: Mapping[str, str]) -> list[int] | None:
    """This task's share of the GPUs that it sees. JAX alone would take the one with its number."""
    listed = slurm.get("CUDA_VISIBLE_DEVICES", "")
    visible = len(listed.split(",")) if listed else int(slurm.get("SLURM_GPUS_ON_NODE", 0))
    if "SLURM_STEP_TASKS_PER_NODE" not in slurm or "JAX_LOCAL_DEVICE_IDS" in slurm or not visible:
        return None
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", slurm["SLURM_STEP_TASKS_PER_NODE"])  # 2(x3),1
    by_node = [int(tasks) for tasks, nodes in counts for _ in range(int(nodes or 1))]
    share = visible // by_node[int(slurm.get("SLURM_NODEID", 0))]
    if not share or "SLURM_GPUS_PER_TASK" in slurm or "gpu" in slurm.get("SLURM_TRES_PER_TASK", ""):
        return list(range(visible))  # SLURM shows the task only its own
    first = share * int(slurm.get("SLURM_LOCALID", 0))
    return list(range(first, first + share))


def bind_address(coordinator: str) -> str | None:
    """None is every interface, for a host that knows its own name as 127.0.1.1, like Debian."""
    host = coordinator.rpartition(":")[0].strip("[]")
    try:
        address = socket.getaddrinfo(host, None)[0][4][0]
    except (OSError, UnicodeError) as error:
        raise InputError(f"The host of --coordinator {coordinator} is unknown.") from error
    is_alias = host not in (address, "localhost") and ipaddress.ip_address(address).is_loopback
    return None if is_alias else coordinator


class _Peers:
    """The processes of a run that is under way."""

    def __init__(self, client: Any, number: int, total: int) -> None:
        self._client, self.number, self.total = client, number, total
        self._leaving, self.done = threading.Lock(), threading.Event()

    def gather(self, content: bytes) -> list[bytes]:
        turn = f"simnet/{next(_turns)}"
        self._client.key_value_set_bytes(f"{turn}/{self.number}", b"." + content)
        return [self._await(f"{turn}/{number}")[1:] for number in range(self.total)]

    def watch(self) -> None:
        """It runs in a thread, since the main one may be stuck in a step that awaits the others."""
        while not self.done.wait(_POLL_SECONDS):
            for _, failure in self._client.key_value_dir_get("simnet/failed")[:1]:
                self._leave(*json.loads(failure))

    def fail(self, error: BaseException) -> NoReturn:
        if not (failure := explain_failure(error)):
            traceback.print_exception(error)
            failure = 1, f"error: process {self.number} failed with {error!r}"
        self._client.key_value_set(f"simnet/failed/{self.number}", json.dumps(failure))
        self._leave(*failure)

    def _await(self, key: str) -> bytes:
        while True:
            try:
                return self._client.blocking_key_value_get_bytes(key, int(1000 * _POLL_SECONDS))
            except RuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise

    def _leave(self, status: int, message: str) -> NoReturn:
        """Without JAX's own shutdown, which would wait five minutes for the others, and abort."""
        self._leaving.acquire()
        try:
            with suppress(OSError):
                say(message)
            self._client.key_value_set(f"simnet/left/{self.number}", "yes")
            deadline = time.monotonic() + _PARTING_SECONDS
            while len(self._client.key_value_dir_get("simnet/left")) < self.total:
                if time.monotonic() > deadline:
                    break
                time.sleep(_POLL_SECONDS / 10)
            time.sleep(2 * _POLL_SECONDS * (self.number == 0))  # the others abort if it goes first
        finally:
            os._exit(status)


_peers: _Peers | None = None
_turns = count()


def on_all_hosts(run: Run) -> Run:
    """Join `config.hosts` for this call. If it fails in one process, all end with the message."""

    @wraps(run)
    def together(config: Any, *arguments: Any, **options: Any) -> Any:
        global _peers
        from jax._src.distributed import global_state as state

        join_hosts(config.hosts)
        if state.client is None:
            return run(config, *arguments, **options)
        _peers = peers = _Peers(state.client, state.process_id, state.num_processes)
        (watcher := threading.Thread(target=peers.watch, daemon=True)).start()
        try:
            result = run(config, *arguments, **options)
            wait_for_all()
        except BaseException as error:
            peers.fail(error)
        peers.done.set()
        watcher.join()
        _peers = None
        return result

    return together  # type: ignore[return-value]


def is_first_process() -> bool:
    """Of a run's processes, the one that writes and prints."""
    import jax

    return jax.process_index() == 0


def has_peers() -> bool:
    return _peers is not None


def wait_for_all() -> None:
    if _peers:
        _peers.gather(b"")


def own_share(items: Sequence[Item]) -> Sequence[Item]:
    return items[_peers.number :: _peers.total] if _peers else items


def divided(rows: int, work: Callable[[slice], Sequence[Any]]) -> Sequence[Any]:
    """`work` makes arrays for a slice of the rows. Each process does one, and all get the whole."""
    if not _peers or rows < _peers.total:
        return work(slice(rows))
    start, stop = ((_peers.number + side) * rows // _peers.total for side in (0, 1))
    np.savez(content := io.BytesIO(), *work(slice(start, stop)))
    shares = [np.load(io.BytesIO(each)).values() for each in _peers.gather(content.getvalue())]
    return [np.concatenate(parts) for parts in zip(*shares, strict=True)]
