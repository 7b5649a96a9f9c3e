"""The shipped model, adapted with default flags to a few photographs.

python -m benchmarks.adapting --sources FOLDER

The folder of sources has flickr8k and ucm. Features in features/NAME-siglip.npz save encoding.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import tyro

from data_tools.datasets import DataSource, load_dataset
from simnet import api


def few(source: Path, split: str, count: int, seed: int, out: Path) -> Path:
    """A user's whole data set: SimNet takes its validation images from among these."""
    examples = load_dataset(DataSource(source)).split(split)
    with out.open("w", encoding="utf-8") as file:
        for number in np.random.default_rng(seed).permutation(len(examples))[:count]:
            record = {"image": str(examples[number].path), "captions": examples[number].captions}
            print(json.dumps(record), file=file)
    return out


def main(sources: Path, seeds: int = 3) -> None:
    print("| Data | Start | Test CIDEr of each seed |\n|---|---|---|")
    for name, split, count in (("flickr8k", "val", 100), ("ucm", "train", 200)):
        source, features = sources.resolve() / name, sources / f"features/{name}-siglip.npz"
        features = features if features.exists() else None
        test = {"data": source, "features": features, "split": "test"}
        print(
            f"| {name} | Not adapted | {100 * api.evaluate(model='shipped', **test)['CIDEr']:.1f} |"
        )
        starts = {"Adapted": {"init": "shipped"}}
        if name == "ucm":
            steps = {"from_scratch": True, "batch_size": 16}
            starts["From scratch, with VGG16"] = {"from_scratch": True, "batch_size": 32}
            starts["From scratch, same recipe"] = steps | {"preset": "from-text", "epochs": 8}
        for start, flags in starts.items():
            scores = []
            for seed in range(seeds):
                with tempfile.TemporaryDirectory() as scratch:
                    data = few(source, split, count, seed, Path(scratch, "few.jsonl"))
                    out = Path(scratch, "run")
                    api.finetune(data=data, features=features, seed=seed, out=out, **flags)
                    scores.append(f"{100 * api.evaluate(model=out, **test)['CIDEr']:.1f}")
            print(f"| {name} | {start} | {', '.join(scores)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
