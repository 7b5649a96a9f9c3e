"""`simnet export`: a copy of a model that is safe to share."""

import sys
from collections.abc import Sequence

from simnet.cli import parse, percent, print_json, run_command, show
from simnet.config.commands import ExportConfig
from simnet.stages import run_stage


def main(arguments: Sequence[str]) -> None:
    config = parse("export", ExportConfig, arguments)
    result = run_stage(config)
    if config.json:
        return print_json(result)
    if words := result["rare_words"]:
        show(f"It can write these {len(words):,} words, which fewer than five training images use:")
        show(" ".join(words))
        show("Look for names among them. To lose them, train again with a higher --min-count.")
        show()
    if result["after"]:
        before, after = (percent(result[side]["CIDEr"]) for side in ("before", "after"))
        show(f"Validation CIDEr is {before} for the model, and {after} for its copy.")
    show(f"The copy is in {config.out}")


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
