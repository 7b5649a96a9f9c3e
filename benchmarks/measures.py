"""What the benchmarks measure, and how they print it."""

import multiprocessing
import os
import platform
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def seconds(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def describe(values, digits: int) -> str:
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def machine() -> str:
    """On Linux. A virtual machine may give only the family of its processor."""
    facts = dict(re.findall(r"(?m)^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    name, family = facts.get("model name", platform.machine()), facts.get("cpu family")
    return f"{name} (family {family}, model {facts.get('model')}), {os.cpu_count()} cores"


def peak_gigabytes() -> float:
    """Of this process in main memory, on Linux. `getrusage` would count its parent's too."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e9


def matrix_rate(precision: str) -> float:
    """PyTorch's operations a second in a large product, at the best of several tries."""
    import torch

    device, size = ("cuda", 8192) if torch.cuda.is_available() else ("cpu", 2048)
    square = torch.randn(size, size, device=device, dtype=getattr(torch, precision))
    seconds = []
    for _ in range(30):  # the other side may still be shutting down during the first few
        start = time.perf_counter()
        (square @ square)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def apart(function, *arguments):
    """Call it in a new process, whose peak memory is then its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
