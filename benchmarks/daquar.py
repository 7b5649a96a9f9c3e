"""What attention adds on DAQUAR, and which encoder suits it, over several seeds.

python -m benchmarks.daquar --data FOLDER

Each run's scores go to daquar.csv, whose rows are reused, and their means to standard output.
Of the other encoders, only the one with the best validation accuracy is tested.
"""

import csv
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import tyro

from data_tools.io.text_files import read_text, write_table
from simnet.config.settings import with_settings
from simnet.runtime import Precision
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
DEFAULT_MODEL = "cnn-2-hops"
TEST_SCORES = ("accuracy", "WUPS_0.9", "WUPS_0.0")
COLUMNS = ("model", "encoder", "seed", "epoch", "val_accuracy", *TEST_SCORES)


@dataclass(frozen=True)
class Config:
    data: Path = Path("../shared/data/daquar")
    encoder: str = "siglip"
    """For every model."""
    other_encoders: tuple[str, ...] = (
        "siglip2",
        "facebook/dinov2-small",
        "google/vit-base-patch16-224",
    )
    """For the default model."""
    seeds: int = 3
    """Two or more."""
    precision: Precision = "float32"
    runs: Path = Path("checkpoints/daquar")
    table: Path = Path("benchmarks/daquar.csv")


def measure(config: Config, model: str, encoder: str, seed: int, test: bool) -> dict[str, Any]:
    out = config.runs / encoder / f"{model}-seed-{seed}"
    settings = {"data": config.data, "encoder": encoder, "seed": seed, "out": out}
    precision = {"precision": config.precision}
    trained = vqa_train.run(with_settings(VqaTrainConfig(), settings | precision | MODELS[model]))
    scores = {"val_accuracy": trained["accuracy"]}
    if test:
        tested = vqa_evaluate.run(with_settings(VqaEvaluateConfig(model=out, wups=True), precision))
        scores |= {name: tested[name] for name in TEST_SCORES}
    row = {"model": model, "encoder": encoder, "seed": seed, "epoch": trained["best_epoch"]}
    return row | {name: round(100 * value, 2) for name, value in scores.items()}


def main(config: Config) -> None:
    stored = csv.DictReader(read_text(config.table).splitlines()) if config.table.exists() else ()
    rows = {(row["model"], row["encoder"], int(row["seed"])): row for row in stored}

    def scores(model: str, encoder: str, name: str) -> list[float]:
        keys = [(model, encoder, seed) for seed in range(config.seeds)]
        for key in keys:
            if rows.get(key, {}).get(name, "") == "":
                rows[key] = measure(config, *key, test=name in TEST_SCORES)
                cells = ([row.get(column, "") for column in COLUMNS] for row in rows.values())
                write_table(config.table, [COLUMNS, *cells])
        return [float(rows[key][name]) for key in keys]

    def validation(encoder: str) -> float:
        return fmean(scores(DEFAULT_MODEL, encoder, "val_accuracy"))

    tested = config.encoder, max(config.other_encoders, key=validation, default=None)
    arms = [(model, config.encoder) for model in MODELS]
    print("| Model | Encoder | Validation | Test | WUPS 0.9 | WUPS 0.0 |\n" + "|---" * 6 + "|")
    for model, encoder in arms + [(DEFAULT_MODEL, each) for each in config.other_encoders]:
        names = "val_accuracy", *TEST_SCORES * (encoder in tested)
        columns = (scores(model, encoder, name) for name in names)
        print(f"| {model} | {encoder} |", *(f"{fmean(c):.1f} ± {stdev(c):.1f} |" for c in columns))


if __name__ == "__main__":
    main(tyro.cli(Config, description=__doc__))
