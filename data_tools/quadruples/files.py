"""Quadruples (img_i, img_j, cos, ψ) as a NumPy archive."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float32, Int32, Shaped

from data_tools.errors import InputError
from data_tools.io.storage import atomic_write, check_version

FORMAT_VERSION = 1
PSI_METRICS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr")


@dataclass(frozen=True)
class Quadruples:
    names: Shaped[np.ndarray, " images"]
    """The training images, and then the validation images."""
    clusters: Int32[np.ndarray, " images"]
    pairs: Int32[np.ndarray, "pairs 2"]
    """Places in `names`."""
    cos: Float32[np.ndarray, " pairs"]
    psi: Float32[np.ndarray, "pairs 7"]
    metrics: Shaped[np.ndarray, " 7"]
    """The names of ψ's columns."""
    is_validation: Bool[np.ndarray, " pairs"]


def write_quadruples(path: Path, quadruples: Quadruples) -> None:
    with atomic_write(path) as file:
        np.savez(file, allow_pickle=False, format_version=FORMAT_VERSION, **vars(quadruples))


def read_quadruples(path: Path) -> Quadruples:
    try:
        with np.load(path, allow_pickle=False) as archive:
            check_version(path, archive["format_version"].item(), FORMAT_VERSION)
            return Quadruples(*(archive[field.name] for field in fields(Quadruples)))
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own
        raise InputError(f"{path} is damaged or missing. pretrain builds it anew.") from error
