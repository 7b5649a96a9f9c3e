"""The shipped model, adapted with default flags to a few photographs, beside other starts.

python -m benchmarks.adapting --sources FOLDER

The folder of sources has flickr8k and ucm. Features in features/NAME-siglip.npz save encoding.
Finished runs are reused.
"""

import json
from pathlib import Path

import numpy as np
import tyro

from data_tools.datasets import DataSource, load_dataset
from simnet import api

PHOTOGRAPHS = {"flickr8k": ("val", 100), "ucm": ("train", 200)}
STARTS = {
    "adapted": {"init": "shipped"},
    "paper": {"from_scratch": True, "preset": "paper", "batch_size": 32},
    "same-recipe": {"from_scratch": True, "preset": "from-text", "batch_size": 16, "epochs": 8},
    "smolvlm": {"decoder": "HuggingFaceTB/SmolVLM-256M-Instruct"},
}
ROWS = ("flickr8k/shipped", "flickr8k/adapted", *(f"ucm/{name}" for name in ("shipped", *STARTS)))


def few(source: Path, split: str, count: int, seed: int, out: Path) -> Path:
    """A user's whole data set: SimNet takes its validation images from among these."""
    examples = load_dataset(DataSource(source)).split(split)
    with out.open("w", encoding="utf-8") as file:
        for number in np.random.default_rng(seed).permutation(len(examples))[:count]:
            record = {"image": str(examples[number].path), "captions": examples[number].captions}
            print(json.dumps(record), file=file)
    return out


def main(
    sources: Path,
    rows: tuple[str, ...] = ROWS,
    seeds: int = 3,
    out: Path = Path("checkpoints/adapting"),
) -> None:
    print("| Data | Start | Test CIDEr of each seed |\n|---|---|---|")
    out.mkdir(parents=True, exist_ok=True)
    for name, start in (row.split("/") for row in rows):
        source, features = sources.resolve() / name, sources / f"features/{name}-siglip.npz"
        features = features if features.exists() and start in ("shipped", "adapted") else None
        models = []
        for seed in range(seeds if start in STARTS else 0):
            data = few(source, *PHOTOGRAPHS[name], seed, out / f"{name}-{seed}.jsonl")
            models.append(out / f"{name}-{start}-{seed}")
            api.finetune(data=data, features=features, seed=seed, out=models[-1], **STARTS[start])
        test = {"data": source, "features": features, "split": "test"}
        scores = (100 * api.evaluate(model=each, **test)["CIDEr"] for each in models or [start])
        print(f"| {name} | {start} | {', '.join(f'{each:.1f}' for each in scores)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
