"""Devices, hosts and signals. JAX is imported on first use, so that `--help` stays quick."""

import os
import re
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from data_tools.errors import InputError, check_range
from data_tools.io.storage import cache_dir

if TYPE_CHECKING:
    from jax.sharding import Mesh, NamedSharding

Precision = Literal["float32", "bfloat16"]
DATA_AXIS = "data"


@dataclass(frozen=True)
class RuntimeConfig:
    """How the work is computed. All visible devices are used."""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of matrix products. auto: bfloat16 on accelerators that have it."""


@dataclass(frozen=True)
class HostsConfig:
    """Training on several hosts. Under SLURM's srun, these are found without flags."""

    coordinator: str | None = None
    """HOST:PORT at which process 0 listens, and the others can reach it."""
    processes: int = 1
    """How many processes take part."""
    process_id: int = 0
    """This process's number, from 0."""

    def __post_init__(self) -> None:
        check_range("--processes", self.processes, 1)
        check_range("--process-id", self.process_id, 0, self.processes - 1)
        if (self.processes > 1) != (self.coordinator is not None):
            raise InputError("--coordinator and --processes of 2 or more go together.")


def start(config: RuntimeConfig) -> Precision:
    """Turn the compilation cache on, and settle the precision."""
    import jax

    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(folder := cache_dir() / "compiled"))
        _drop_damaged_entries(folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if config.precision != "auto":
        return config.precision
    device = jax.local_devices()[0]
    # NVIDIA's cards multiply in bfloat16 from Ampere (8.0) on.
    is_ampere = getattr(device, "compute_capability", "").split(".")[0] in map(str, range(8, 99))
    return "bfloat16" if device.platform == "tpu" or is_ampere else "float32"


def _drop_damaged_entries(folder: Path) -> None:
    """JAX warns of an entry that it can't read and compiles anew, but never replaces the entry."""
    show = warnings.showwarning

    def show_or_repair(message: Warning | str, *details: Any) -> None:
        if not (
            fault := re.match(
                r"Error \w+ persistent compilation cache entry for '(\w+)'", str(message)
            )
        ):
            return show(message, *details)
        for entry in folder.glob(f"{fault[1]}-*"):
            with suppress(OSError):
                entry.unlink()

    warnings.showwarning = show_or_repair  # type: ignore[assignment]


@cache
def join_hosts(config: HostsConfig) -> None:
    """Meet the run's other processes, if it has any. This comes before any other use of JAX."""
    import jax

    if config.coordinator:
        jax.distributed.initialize(
            config.coordinator,
            config.processes,
            config.process_id,
            coordinator_bind_address=config.coordinator,  # the default is every interface
        )
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        jax.distributed.initialize(cluster_detection_method="slurm")


def is_first_process() -> bool:
    """Of a run's processes, the one that writes and prints."""
    import jax

    return jax.process_index() == 0


def local_mesh() -> "Mesh":
    """This process's devices, for work that needs no other host."""
    import jax

    return jax.sharding.Mesh(jax.local_devices(), (DATA_AXIS,))


def global_mesh() -> "Mesh":
    """Every host's devices, in the order of the processes."""
    import jax

    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    return jax.sharding.Mesh(devices, (DATA_AXIS,))


def rows(mesh: "Mesh") -> "NamedSharding":
    """An equal share of the first axis on each device."""
    import jax

    return jax.NamedSharding(mesh, jax.P(DATA_AXIS))


def replicated(mesh: "Mesh") -> "NamedSharding":
    import jax

    return jax.NamedSharding(mesh, jax.P())


class Stopped(KeyboardInterrupt):
    def __init__(self, signal: int) -> None:
        self.signal = signal


def stop_now(number: int, frame: object = None) -> NoReturn:
    raise Stopped(number)


@contextmanager
def held_signals() -> Iterator[Callable[[], int]]:
    """Put off a stop, so that there is time to save. Yields a function: the signal so far, or 0."""
    received = [0]
    # Only the main thread may set handlers, and only it gets signals.
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM) * is_main
    }
    try:
        yield lambda: received[-1]
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
