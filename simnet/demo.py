"""`simnet demo`: every stage on drawn scenes, and what pretraining adds there."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data_tools.datasets import DataSource, load_dataset
from data_tools.datasets.scenes import write_scenes
from simnet import caption, evaluate, finetune, pretrain
from simnet.cli import parse, run_command, show_lines
from simnet.config.settings import CommandConfig

_SCENES, _CLUTTER = 600, 12
_RECIPE = ("--encoder=resnet50", "--hidden-size=128")  # quicker than the defaults


@dataclass(frozen=True)
class DemoConfig(CommandConfig):
    """Train on drawn scenes with and without pretraining, and compare. It takes a few minutes."""

    out: Path = Path("checkpoints/demo")
    """The folder for the scenes and the runs."""


def main(arguments: Sequence[str]) -> None:
    out = parse("demo", DemoConfig, arguments).out
    first, model, baseline = out / "pretrain", out / "finetune", out / "from-scratch"
    scenes = write_scenes(out / "scenes", _SCENES, clutter=_CLUTTER)
    data, results = (f"--data={scenes}", *_RECIPE), baseline / "results.json"
    stages = [
        ("Pretraining", pretrain, [*data, f"--out={first}"]),
        ("Fine-tuning", finetune, [*data, f"--init={first}", f"--out={model}"]),
        (
            "The baseline: the same model from scratch",
            finetune,
            [*data, "--from-scratch", f"--out={baseline}"],
        ),
        (
            "The baseline's scores on the test scenes",
            evaluate,
            [f"--model={baseline}", f"--save-results={results}"],
        ),
        (
            "The pretrained model beside the baseline",
            evaluate,
            [f"--model={model}", f"--baseline={results}"],
        ),
    ]
    pictures = [str(example.path) for example in load_dataset(DataSource(scenes)).split("test")[:5]]
    stages.append(("Captions from the pictures", caption, [f"--model={model}", *pictures]))
    for title, command, flags in stages:
        show_lines(f"\n== {title} ==")
        command.main(flags)


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
