"""Optional packages. A missing one gets the command that installs it."""

from importlib import import_module
from typing import Any

from data_tools.errors import InputError

_EXTRAS = {
    "sentencepiece": ("A SigLIP folder without tokenizer.json", "sentencepiece"),
    "tensorboardX": ("--tensorboard", "tensorboard"),
    "flask": ("simnet app", "app"),
    "pyarrow": ("A Parquet file", "parquet"),
    **dict.fromkeys(("jax2onnx", "onnx", "onnxruntime"), ("--format onnx", "onnx")),
}


def import_extra(package: str) -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        user, extra = _EXTRAS[package]
        raise InputError(f"{user} needs {package}. {how_to_install(extra)}") from error


def how_to_install(extra: str) -> str:
    return (
        f'In SimNet\'s folder, run: pip install ".[{extra}]"\n'
        f'With a wheel, run: pip install "THE_WHEEL.whl[{extra}]"'
    )
