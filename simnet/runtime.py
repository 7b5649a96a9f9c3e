"""Devices and signals. JAX is imported on first use, so that `--help` stays quick."""

import math
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NoReturn

from data_tools.errors import InputError
from data_tools.io.progress import say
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


def start(config: RuntimeConfig) -> Precision:
    """Turn the compilation cache on, and settle the precision."""
    import jax

    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # JAX compiles anew what it can't read there, so such a fault costs only time.
        warnings.filterwarnings("ignore", r"Error \w+ persistent compilation cache entry")
    # Or the first job on a card takes three quarters of its memory. It is read as a device opens.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if config.precision == "auto":
        device = jax.local_devices()[0]
        # NVIDIA's cards multiply in bfloat16 from Ampere (8.0) on.
        generation = getattr(device, "compute_capability", "").split(".")[0]
        has_bfloat16 = device.platform == "tpu" or (generation.isdigit() and int(generation) >= 8)
        return "bfloat16" if has_bfloat16 else "float32"
    if config.precision == "float32":  # or it means TF32 on those cards, and bfloat16 on a TPU
        jax.config.update("jax_default_matmul_precision", "highest")
    return config.precision


@cache
def say_devices() -> None:
    import jax

    devices, hosts = jax.devices(), jax.process_count()
    kind = "CPU" if devices[0].platform == "cpu" else devices[0].device_kind
    processes = f", in {hosts} processes" if hosts > 1 else ""
    say(f"Devices: {len(devices)} x {kind}{processes}")


def host_memory() -> float:
    """In bytes: the machine's, or a container's limit. Infinite if the system doesn't say."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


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


def explain_failure(error: BaseException) -> tuple[int, str] | None:
    """The exit status and the message, for all but a fault in the code."""
    if isinstance(error, InputError | OSError):
        return 2, f"error: {error}"
    if isinstance(error, KeyboardInterrupt):
        number = error.signal if isinstance(error, Stopped) else signal.SIGINT
        return 128 + number, "Stopped. The same command goes on from the last save."
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        remedy = "Lower --beam-size, or in training --batch-size or --hidden-size."
        return 2, f"error: out of memory. {remedy}"
    return None


@contextmanager
def held_signals() -> Iterator[Callable[[], int]]:
    """Put off a stop, so that there is time to save. Yields a function: the signal so far, or 0."""
    received = [0]
    # Only the main thread may set handlers, and only it gets signals.
    earlier = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            earlier[number] = signal.signal(number, lambda got, _: received.append(got))
    try:
        yield lambda: received[-1]
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
