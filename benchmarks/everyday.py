"""Gather the shipped model's training data into one folder, for its two config files.

python -m benchmarks.everyday --sources FOLDER

The folder of sources has flickr8k, coco_sample, text/coco.jsonl.gz and text/flickr30k.jsonl.gz.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import tyro

from data_tools.datasets import DataSource, load_dataset

FLICKR_VALIDATION = 300
"""As many as COCO's sample has, so that neither outweighs the other."""
TEXT = {"coco": ("coco", 20_000), "coco-part": ("coco", 8000), "flickr30k": ("flickr30k", 6000)}
"""Each file's source, and how many of its groups it has."""


def main(sources: Path, out: Path = Path("checkpoints/everyday")) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with (out / "photographs.jsonl").open("w", encoding="utf-8") as file:
        for name in ("coco_sample", "flickr8k"):
            data = load_dataset(DataSource(sources / name))
            validation = data.split("val")[:FLICKR_VALIDATION]
            for each in data.split("train") + validation + data.split("test"):
                path = str(each.path.resolve())
                record = {"image": path, "split": each.split, "captions": each.captions}
                print(json.dumps(record), file=file)
    for name, (source, count) in TEXT.items():
        with gzip.open(sources / "text" / f"{source}.jsonl.gz", "rt", encoding="utf-8") as file:
            groups = file.readlines()
        chosen = np.random.default_rng(0).permutation(len(groups))[:count]
        (out / f"{name}.jsonl").write_text("".join(groups[n] for n in chosen), encoding="utf-8")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
