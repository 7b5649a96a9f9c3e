"""`simnet demo`: every stage on the built-in scenes."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data_tools.datasets import DataSource, load_dataset
from simnet import caption, evaluate, finetune, pretrain
from simnet.cli import parse, run_command, show_lines
from simnet.config.settings import CommandConfig


@dataclass(frozen=True)
class DemoConfig(CommandConfig):
    """Pretrain, fine-tune, score and caption, on drawn scenes. It takes a few minutes."""

    out: Path = Path("checkpoints/demo")
    """The folder for the two runs."""


def main(arguments: Sequence[str]) -> None:
    out = parse("demo", DemoConfig, arguments).out
    pretrained, model = out / "pretrain", out / "finetune"
    scenes = [str(example.path) for example in load_dataset(DataSource()).split("test")[:5]]
    stages = [
        ("Pretraining", pretrain, [f"--out={pretrained}"]),
        ("Fine-tuning", finetune, [f"--init={pretrained}", f"--out={model}"]),
        ("Scores on the test scenes", evaluate, [f"--model={model}"]),
        ("Captions from the pictures", caption, [f"--model={model}", *scenes]),
    ]
    for title, command, flags in stages:
        show_lines(f"\n== {title} ==")
        command.main(flags)


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
