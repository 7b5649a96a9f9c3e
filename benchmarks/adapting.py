"""The shipped model, adapted to 200 drawn scenes, beside its recipe trained from scratch.

python -m benchmarks.adapting
"""

import statistics
import tempfile
from pathlib import Path

from data_tools.datasets.scenes import write_scenes
from simnet.config.commands import EvaluateConfig, FinetuneConfig
from simnet.reports.comparison import markdown
from simnet.saved.models import SHIPPED
from simnet.saved.resolve import resolve
from simnet.stages import evaluate_model, finetune

SCENES, SEEDS, EPOCHS = 250, 3, 3  # 200 of the scenes are for training
STARTS = {"From scratch": {}, "Adapted": {"init": SHIPPED, "extend_vocabulary": True}}


def test_score(folder, start, seed):
    typed = {"preset": "best", "data": folder / "scenes", "batch_size": 32}
    typed |= {"epochs": EPOCHS, "seed": seed, "out": folder / f"{start}-{seed}"}
    config = resolve(FinetuneConfig, typed | STARTS[start])
    finetune.run(config)
    scored = evaluate_model.run(EvaluateConfig(model=(config.out,), runtime=config.runtime))
    return 100 * scored.scores.corpus["CIDEr"]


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
