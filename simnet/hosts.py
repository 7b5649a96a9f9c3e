"""A run in several processes: its settings, joining it, and dividing work among them."""

import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal, TypeVar

import numpy as np

from data_tools.errors import InputError, check_range
from simnet.peers import Peers, admit_others, host_and_port, numeric, reach_first

Run = TypeVar("Run", bound=Callable[..., Any])
Item = TypeVar("Item")

_INTERACTIVE_STEP = "4294967290"  # SLURM_INTERACTIVE_STEP, which is salloc's shell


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
        if self.coordinator:
            host_and_port(self.coordinator)
            if self.join_tasks != "auto":
                raise InputError("--join-tasks does nothing with --coordinator. Leave it out.")


def from_slurm(config: HostsConfig, slurm: Mapping[str, str]) -> HostsConfig:
    """The settings for this task of an srun step, if the step's tasks are one run."""
    if config.join_tasks == "on" and "SLURM_STEP_NUM_TASKS" not in slurm:
        raise InputError("--join-tasks on does nothing outside of srun. Leave it out.")
    tasks = int(slurm.get("SLURM_STEP_NUM_TASKS", 1))
    # A step that is started from such a shell inherits its variables, but is the task itself.
    in_shell = "SLURM_PTY_PORT" in slurm and slurm.get("SLURM_TASK_PID") != str(os.getpid())
    is_interactive = in_shell or slurm.get("SLURM_STEP_ID") == _INTERACTIVE_STEP
    wanted = not is_interactive if config.join_tasks == "auto" else config.join_tasks == "on"
    if config.coordinator or tasks < 2 or not wanted:
        return config

    # The first node of gpu[03-05,09],cpu1 is gpu03. The port is the one that JAX would choose.
    node = re.sub(r"\[(\d+)[^\]]*\]", r"\1", slurm["SLURM_STEP_NODELIST"]).split(",")[0]
    port = slurm.get("JAX_COORDINATOR_PORT") or 61440 + int(slurm["SLURM_JOB_ID"]) % 4096
    address = slurm.get("JAX_COORDINATOR_ADDRESS") or f"{node}:{port}"
    return HostsConfig(address, tasks, int(slurm["SLURM_PROCID"]))


def task_gpus(slurm: Mapping[str, str]) -> list[int] | None:
    """This task's share of the GPUs that it sees. None is all of them."""
    listed = slurm.get("CUDA_VISIBLE_DEVICES", "")
    visible = len(listed.split(",")) if listed else int(slurm.get("SLURM_GPUS_ON_NODE", 0))
    if "SLURM_STEP_TASKS_PER_NODE" not in slurm or "JAX_LOCAL_DEVICE_IDS" in slurm:
        return None
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", slurm["SLURM_STEP_TASKS_PER_NODE"])  # 2(x3),1
    tasks_by_node = [int(tasks) for tasks, nodes in counts for _ in range(int(nodes or 1))]
    share = visible // tasks_by_node[int(slurm.get("SLURM_NODEID", 0))]
    asked = f"{slurm.get('SLURM_TRES_PER_TASK')},gpu:{slurm.get('SLURM_GPUS_PER_TASK')}"
    per_task = re.search(r"gpu[^,]*[:=](\d+)(,|$)", asked)  # as in gres/gpu:a100=2
    if not share or (per_task and int(per_task[1]) >= visible):
        return None  # SLURM shows the task only its own
    first = share * int(slurm.get("SLURM_LOCALID", 0))
    return list(range(first, first + share))


_peers: Peers | None = None


def join_hosts(config: HostsConfig) -> None:
    """Meet the run's other processes, if it has any. This comes before any other use of JAX."""
    global _peers
    import jax

    config = from_slurm(config, os.environ)
    if _peers is None and jax.distributed.is_initialized():
        raise InputError("Leave jax.distributed.initialize out, and give SimNet the coordinator.")
    if _peers or not config.coordinator:
        return
    listens_at = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or config.coordinator
    if config.process_id == 0:
        links = admit_others(listens_at, config.processes)
    else:
        links = reach_first(config.coordinator, config.process_id, config.processes)
    _peers = Peers(config.process_id, config.processes, links)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        numeric(config.coordinator),
        config.processes,
        config.process_id,
        local_device_ids=task_gpus(os.environ),
        cluster_detection_method="deactivate",  # under SLURM or mpirun it would take only one GPU
        coordinator_bind_address=numeric(listens_at),
    )


def on_all_hosts(run: Run) -> Run:
    """Join `config.hosts` for this call. If it fails in one process, all end with the message."""

    @wraps(run)
    def together(config: Any, *arguments: Any, **options: Any) -> Any:
        try:
            join_hosts(config.hosts)
            result = run(config, *arguments, **options)
            wait_for_all()
        except BaseException as error:
            if _peers:
                _peers.fail(error)
            raise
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
    start = _peers.number * rows // _peers.total
    stop = (_peers.number + 1) * rows // _peers.total
    content = io.BytesIO()
    np.savez(content, *work(slice(start, stop)))
    shares = [np.load(io.BytesIO(each)).values() for each in _peers.gather(content.getvalue())]
    return [np.concatenate(parts) for parts in zip(*shares, strict=True)]
