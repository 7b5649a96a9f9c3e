"""Gather the shipped model's training data into one folder, for benchmarks/configs/shipped.toml.

python -m benchmarks.everyday --sources FOLDER

The folder of sources has flickr8k, coco_sample and text/coco.jsonl.gz.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import tyro

from data_tools.datasets import DataSource, load_dataset

FLICKR_VALIDATION = 300
"""As many as COCO's sample has, so that neither outweighs the other."""


def main(sources: Path, out: Path = Path("checkpoints/everyday"), lines: int = 20_000) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with (out / "photographs.jsonl").open("w", encoding="utf-8") as file:
        for name in ("coco_sample", "flickr8k"):
            data = load_dataset(DataSource(sources / name))
            validation = data.split("val")[:FLICKR_VALIDATION]
            for each in data.split("train") + validation + data.split("test"):
                path = str(each.path.resolve())
                record = {"image": path, "split": each.split, "captions": each.captions}
                print(json.dumps(record), file=file)
    with gzip.open(sources / "text" / "coco.jsonl.gz", "rt", encoding="utf-8") as file:
        groups = file.readlines()
    chosen = np.random.default_rng(0).permutation(len(groups))[:lines]
    (out / "coco.jsonl").write_text("".join(groups[n] for n in chosen), encoding="utf-8")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
