"""`simnet pretrain`: learn how alike two images' captions are."""

import shlex
import sys
from collections.abc import Sequence
from typing import Any

from simnet.cli import parse, percent, print_json, print_table, run_command, show
from simnet.config.commands import PRETRAIN_OUT, PretrainConfig
from simnet.hosts import is_first_process
from simnet.stages import run_stage

_COLUMNS = {"network": "Network", "cos": "cos alone", "mean": "Mean alone"}


def main(arguments: Sequence[str]) -> None:
    config = parse("pretrain", PretrainConfig, arguments)
    result = run_stage(config)
    if not is_first_process():
        return
    if config.json:
        return print_json(result)
    if examples := result.get("examples"):
        _print_quadruples(examples, result["training_pairs"])
    if errors := result.get("errors"):
        _print_errors(errors, result["validation_pairs"])
    if loss := result.get("val_loss"):
        show(f"The loss on {result['validation_pairs']:,} validation pairs is {loss:.4g}")
    if nearest := result.get("nearest"):
        network, cos, chance = (percent(nearest[n] and 10 * nearest[n]) for n in _COLUMNS)
        show(
            f"CIDEr with an image's five nearest: {network} by the embedding, {cos} by cos, "
            f"{chance} by chance"
        )
    out = shlex.quote(str(config.out))
    show(f"The model of epoch {result['best_epoch']} is in {config.out}")
    if examples:
        show(f"To see the clusters and more pairs: simnet report {out}")
    show("Next: simnet finetune" + ("" if config.out == PRETRAIN_OUT else f" --init {out}"))


def _print_quadruples(examples: Sequence[dict[str, Any]], training_pairs: int) -> None:
    show(f"It learned from {training_pairs:,} quadruples. These are some validation ones:")
    rows = (
        [*each["images"], *(f"{each[name]:.3f}" for name in ("cos", "psi", "predicted"))]
        for each in examples
    )
    print_table([["img_i", "img_j", "cos", "mean ψ", "predicted"], *rows])
    show()


def _print_errors(errors: dict[str, dict[str, float | None]], pairs: int) -> None:
    show(f"Mean squared error in ψ x 10,000, on {pairs:,} validation pairs")
    names = [name for name in errors["cos"] if name != "all"]
    if len(names) != 1:
        names.append("all")
    rows = ([name, *(_error(errors[column][name]) for column in _COLUMNS)] for name in names)
    print_table([["", *_COLUMNS.values()], *rows])
    show()


def _error(value: float | None) -> str:
    return "undefined" if value is None else f"{10_000 * value:.2f}"


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
