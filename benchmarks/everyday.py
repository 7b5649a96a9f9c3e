"""Gather the shipped model's training data into one folder, for benchmarks/configs/shipped.toml.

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


def main(
    sources: Path,
    out: Path = Path("checkpoints/everyday"),
    coco_lines: int = 32_000,
    flickr30k_lines: int = 6000,
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with (out / "photographs.jsonl").open("w", encoding="utf-8") as file:
        for name in ("coco_sample", "flickr8k"):
            data = load_dataset(DataSource(sources / name))
            validation = data.split("val")[:FLICKR_VALIDATION]
            for each in data.split("train") + validation + data.split("test"):
                path = str(each.path.resolve())
                record = {"image": path, "split": each.split, "captions": each.captions}
                print(json.dumps(record), file=file)
    for name, count in (("coco", coco_lines), ("flickr30k", flickr30k_lines)):
        with gzip.open(sources / "text" / f"{name}.jsonl.gz", "rt", encoding="utf-8") as file:
            lines = file.readlines()
        chosen = np.random.default_rng(0).permutation(len(lines))[:count]
        (out / f"{name}.jsonl").write_text("".join(lines[n] for n in chosen), encoding="utf-8")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
