"""`simnet pretrain`: learn how alike two images' captions are."""

import sys
from collections.abc import Sequence

from simnet.cli import parse, percent, print_json, print_table, run_command, show
from simnet.config.commands import PretrainConfig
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
    errors = result["errors"]
    show(f"Mean squared error x 10,000 on {result['validation_pairs']:,} validation pairs")
    rows = [
        [name, *(_error(errors[column][name]) for column in _COLUMNS)] for name in errors["cos"]
    ]
    print_table([["", *_COLUMNS.values()], *rows[1:], *rows[:1] * (len(rows) != 2)])
    show()
    if nearest := result.get("nearest"):
        found = (percent(nearest[name] and 10 * nearest[name]) for name in _COLUMNS)
        show(
            "CIDEr with an image's five nearest: {} by the network, {} by cos, {} by chance".format(
                *found
            )
        )
    show(f"The model of epoch {result['best_epoch']} is in {config.out}")


def _error(value: float | None) -> str:
    return "undefined" if value is None else f"{10_000 * value:.2f}"


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
