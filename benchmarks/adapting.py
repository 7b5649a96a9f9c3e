"""The shipped model, adapted to 200 drawn scenes, beside its recipe trained from scratch.

python -m benchmarks.adapting
"""

import statistics
import tempfile
from pathlib import Path

from data_tools.datasets.scenes import write_scenes
from simnet import api
from simnet.reports.comparison import markdown

SCENES, SEEDS, EPOCHS = 250, 3, 3  # 200 of the scenes are for training
STARTS = {"From scratch": {}, "Adapted": {"init": "shipped", "extend_vocabulary": True}}


def test_score(folder, start, seed):
    recipe = {"preset": "best", "batch_size": 32, "epochs": EPOCHS, **STARTS[start]}
    api.finetune(
        data=folder / "scenes", seed=seed, out=(out := folder / f"{start}-{seed}"), **recipe
    )
    return 100 * api.evaluate(model=out)["CIDEr"]


def main(folder):
    write_scenes(folder / "scenes", SCENES)
    table = [["Start", "Test CIDEr"]]
    for start in STARTS:
        scores = [test_score(folder, start, seed) for seed in range(SEEDS)]
        table.append([start, f"{statistics.mean(scores):.0f} ± {statistics.stdev(scores):.0f}"])
    print(markdown(table))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
