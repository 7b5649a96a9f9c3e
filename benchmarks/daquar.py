"""What attention adds on DAQUAR: hops, question models and two baselines, over several seeds.

python -m benchmarks.daquar --data FOLDER

Finished runs are reused. Each run's scores go to daquar.csv, and their means to standard output.
"""

import csv
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import tyro

from simnet.config.settings import with_settings
from simnet.vqa import evaluate as vqa_evaluate
from simnet.vqa import train as vqa_train
from simnet.vqa.config import VqaEvaluateConfig, VqaTrainConfig

MODELS: dict[str, dict[str, Any]] = {
    "cnn-blind": {"question_model": "cnn", "blind": True},
    "cnn-0-hops": {"question_model": "cnn", "hops": 0},
    "cnn-1-hop": {"question_model": "cnn", "hops": 1},
    "cnn-2-hops": {"question_model": "cnn", "hops": 2},
    "lstm-1-hop": {"question_model": "lstm", "hops": 1},
    "lstm-2-hops": {"question_model": "lstm", "hops": 2},
}
TEST_SCORES = ("accuracy", "WUPS_0.9", "WUPS_0.0")


@dataclass(frozen=True)
class Config:
    data: Path = Path("../shared/data/daquar")
    encoder: str = "siglip"
    seeds: int = 3
    """Two or more."""
    runs: Path = Path("checkpoints/daquar")
    table: Path = Path("benchmarks/daquar.csv")


def measure(config: Config, model: str, seed: int) -> dict[str, Any]:
    out = config.runs / f"{model}-seed-{seed}"
    settings = {"data": config.data, "encoder": config.encoder, "seed": seed, "out": out}
    trained = vqa_train.run(with_settings(VqaTrainConfig(), settings | MODELS[model]))
    tested = vqa_evaluate.run(VqaEvaluateConfig(model=out, wups=True))
    scores = {"val_accuracy": trained["accuracy"]} | {name: tested[name] for name in TEST_SCORES}
    row = {"model": model, "encoder": config.encoder, "seed": seed, "epoch": trained["best_epoch"]}
    return row | {name: round(100 * value, 2) for name, value in scores.items()}


def main(config: Config) -> None:
    rows = [measure(config, model, seed) for seed in range(config.seeds) for model in MODELS]
    by_model = {model: [row for row in rows if row["model"] == model] for model in MODELS}
    with config.table.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(row for runs in by_model.values() for row in runs)

    print("| Model | Validation | Test | WUPS 0.9 | WUPS 0.0 |\n|---|---|---|---|---|")
    for model, runs in by_model.items():
        columns = ([run[name] for run in runs] for name in ("val_accuracy", *TEST_SCORES))
        print(f"| {model} |", *(f"{fmean(each):.1f} ± {stdev(each):.1f} |" for each in columns))


if __name__ == "__main__":
    main(tyro.cli(Config, description=__doc__))
