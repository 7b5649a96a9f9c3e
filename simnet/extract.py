"""`simnet extract`: image features in a file, for `--features` or for other programs."""

import sys
from collections.abc import Sequence

from simnet.cli import parse, print_json, run_command, show
from simnet.config.features import ExtractConfig
from simnet.stages import run_stage


def main(arguments: Sequence[str]) -> None:
    config = parse("extract", ExtractConfig, arguments)
    result = run_stage(config)
    if config.json:
        return print_json(result)
    held = "{out} holds {images:,} x {width:,} features of {encoder}".format(**result)
    if result["regions"]:
        held += ", and {} x {:,} regions for each".format(*result["regions"])
    show(f"{held}.")


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
