"""`simnet extract`: image features in a file, for `--features` or for other programs."""

import sys
from collections.abc import Sequence

from simnet.cli import parse, print_json, run_command
from simnet.config.commands import ExtractConfig
from simnet.stages.extract import run


def main(arguments: Sequence[str]) -> None:
    flags = parse("extract", ExtractConfig(), arguments)
    features = run(flags)
    images, width = features.values.shape
    if flags.json:
        origin = {"encoder": features.encoder, "weights": features.weights}
        print_json({"out": str(flags.out), "images": images, "width": width, **origin})
    else:
        print(f"{flags.out} holds {images:,} x {width:,} features of {features.encoder}.")


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
