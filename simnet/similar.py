"""`simnet similar`: the photographs that mean most nearly the same as a given one."""

import sys
from collections.abc import Sequence
from pathlib import Path

from data_tools.errors import InputError
from data_tools.io.images import find_images
from data_tools.io.progress import progress_bar, say
from simnet.cli import parse, print_json, run_command, show
from simnet.config.commands import SimilarConfig
from simnet.saved.recorded import recorded_weights


def main(arguments: Sequence[str]) -> None:
    config = parse("similar", SimilarConfig, arguments)
    if config.query == Path() or not config.among:
        raise InputError("Name a photograph, and then the others, as in: a.jpg --among photos")
    if config.query.is_dir():
        raise InputError(
            f"{config.query} is a folder. Name one photograph, and the folder after --among."
        )
    (query,) = find_images([config.query])
    others = [path for path in find_images(config.among) if not path.samefile(query)]
    from simnet.similarity_model import SimilarityModel  # JAX takes seconds, which --help must not

    weights = config.encoder_weights or recorded_weights(config.model)
    model = SimilarityModel.load(
        config.model, encoder_weights=weights, precision=config.runtime.precision
    )
    wanted, found = model.embed(query), {}
    with progress_bar("Comparing images", len(others)) as advance:
        for path, outcome in zip(others, model.stream(others), strict=True):
            if isinstance(outcome, InputError):
                say(f"error: {outcome}")
            else:
                found[str(path)] = float(outcome @ wanted)
            advance(1)
    best = sorted(found, key=lambda image: -found[image])[: config.top]
    if config.json:
        print_json([{"image": image, "similarity": found[image]} for image in best])
    for image in () if config.json else best:
        show(image, f"{found[image]:.3f}")
    if failed := len(others) - len(found):
        raise InputError(f"{failed:,} of {len(others):,} images could not be read.")


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
