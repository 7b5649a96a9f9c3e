"""`simnet pretrain`: teach two shared towers how alike two images' captions are."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data_tools.io.progress import warn
from simnet.cli import print_json, print_table, run_command, typed_settings
from simnet.config.commands import PretrainConfig
from simnet.config.presets import PRESETS
from simnet.runtime import is_first_process
from simnet.saved.resolve import resolve

_COLUMNS = {"network": "Network", "cos": "cos alone", "mean": "Mean alone"}


def main(arguments: Sequence[str]) -> None:
    config = resolve(PretrainConfig, typed_settings("pretrain", PretrainConfig(), arguments))
    if PRESETS[config.preset].get("from_scratch"):
        warn(
            f"finetune --preset {config.preset} trains from scratch, and needs no pretraining. "
            f"It starts from this decoder only with --init {config.out}"
        )
    from simnet.stages.pretrain import run  # JAX takes seconds, which --help must not

    result = run(config)
    if not is_first_process():
        return
    if config.json:
        print_json(result)
    else:
        print_result(result, config.out)


def print_result(result: dict[str, Any], out: Path) -> None:
    errors = result["errors"]
    print(f"Mean squared error x 10,000 on {result['validation_pairs']:,} validation pairs")
    rows = [
        [name, *(_error(errors[column][name]) for column in _COLUMNS)] for name in errors["cos"]
    ]
    print_table([["", *_COLUMNS.values()], *rows[1:], rows[0]])
    print(f"\nThe decoder of epoch {result['best_epoch']} is in {out}")


def _error(value: float | None) -> str:
    return "undefined" if value is None else f"{10_000 * value:.2f}"


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
