"""`simnet NAME` runs `python -m simnet.NAME`."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module, metadata

from data_tools.errors import InputError
from simnet.cli import run_command, show, show_lines

COMMANDS = {
    "demo": "Run every stage on drawn scenes, with and without pretraining",
    "check": "Say what a data set holds, and all that is wrong with it",
    "extract": "Encode images into a feature file",
    "pretrain": "Learn how alike two images' captions are",
    "finetune": "Train the decoder as a captioner",
    "evaluate": "Score a model, or any system's captions",
    "caption": "Caption photographs",
    "similar": "Find the photographs that mean most nearly the same as one",
    "ablate": "Compare layouts and other settings over several seeds",
    "report": "Write an HTML page about some runs",
    "export": "Write a copy of a model that is safe to share",
    "app": "Serve a page on which to drop photographs",
    "vqa": "Answer questions about images",
}


def dispatch(arguments: Sequence[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name in COMMANDS:
        import_module(f"simnet.{name}").main(arguments[1:])
    elif name == "--version":
        show(metadata.version("simnet-captioning"))
    elif name in ("-h", "--help"):
        listed = "".join(f"  {command:10}{job}\n" for command, job in COMMANDS.items())
        show_lines(f"usage: simnet COMMAND [FLAGS]\n\n{listed}")
        show("`simnet COMMAND --help` lists a command's flags.")
    else:
        raise InputError(f"There is no command {name!r}. Choose from {', '.join(COMMANDS)}.")


def main() -> None:
    # The objects that imports make all stay, so collecting among them only slows the start.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    run_command(dispatch, sys.argv[1:])


if __name__ == "__main__":
    main()
