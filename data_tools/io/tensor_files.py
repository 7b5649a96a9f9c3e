"""Named arrays in a safetensors file, with a JSON header and a checksum."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from data_tools.errors import InputError
from data_tools.io.storage import atomic_write, check_utf8, check_version, fingerprint

Tensors = dict[str, np.ndarray]


def write_tensors(
    path: Path, tensors: Mapping[str, np.ndarray], version: int, header: Any = None
) -> None:
    """Equal contents give equal bytes."""
    # safetensors writes an array's memory as it lies, which would scramble a transposed one.
    tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    about = {"version": version, "header": header, "checksum": checksum(tensors, header)}
    with atomic_write(path) as file:
        # One key, since safetensors writes several in a random order.
        file.write(save(tensors, {"simnet": json.dumps(about)}))


def read_tensors(path: Path, newest_version: int) -> tuple[Tensors, Any]:
    """The arrays and the header, as they were written."""
    damaged = f"{path} is damaged, or SimNet didn't write it. Restore it from a copy."
    try:
        with safe_open(check_utf8(path), "numpy") as file:
            about = json.loads(file.metadata()["simnet"])
            check_version(path, about["version"], newest_version)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if about["checksum"] != checksum(tensors, about["header"]):
            raise InputError(damaged)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} can't be read ({error.strerror or error}).") from error
    except (SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(damaged) from error
    return tensors, about["header"]


def checksum(tensors: Mapping[str, np.ndarray], header: Any = None) -> str:
    return fingerprint(
        header, *(part for name in sorted(tensors) for part in (name, tensors[name]))
    )


def check_shapes(path: Path, found: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Refuse a file unless it has exactly the wanted arrays, in their shapes."""
    for name in sorted(found.keys() | wanted.keys()):
        shapes = [side[name].shape if name in side else "absent" for side in (found, wanted)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"{path} is damaged, or belongs to another model: {name} is {shapes[0]} in it, "
                f"and should be {shapes[1]}."
            )
