"""The first and the last step in making the shipped model. `just shipped` trains between them.

python -m benchmarks.everyday gather --sources FOLDER
python -m benchmarks.everyday finish

The folder of sources has flickr8k, coco_sample, text/coco.jsonl.gz and text/flickr30k.jsonl.gz.
"""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

from data_tools.datasets import DataSource, load_dataset
from simnet import runtime
from simnet.config.commands import FinetuneConfig
from simnet.config.decoding import SearchConfig
from simnet.retrieval.text_index import TextIndex
from simnet.retrieval.text_projection import TextProjection
from simnet.retrieval.word_check import WordCheck
from simnet.saved.models import read_model, write_model
from simnet.saved.recorded import configure
from simnet.stages.training_data import load_training_data
from simnet.stages.validation import Validator

FOLDER = Path("checkpoints/everyday")
FLICKR_VALIDATION = 300
"""As many as COCO's sample has, so that neither outweighs the other."""
TEXT = {"coco": ("coco", None), "coco-part": ("coco", 9000), "flickr30k": ("flickr30k", 11_768)}
"""Each file's source, and how many of its groups it has."""
SEARCH = SearchConfig(
    beam_size=20,
    length_penalty=0.0,
    word_bonus=0.8,
    guidance=3.0,
    consensus=50.0,
    repetition_penalty=10.0,
    word_check=3.0,
)
"""It was chosen on the validation images, by CIDEr and invented objects together."""


def gather(sources: Path) -> None:
    """Write the files that the two config files name."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "photographs.jsonl").open("w", encoding="utf-8") as file:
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
        (FOLDER / f"{name}.jsonl").write_text("".join(groups[n] for n in chosen), encoding="utf-8")


def finish(out: Path = Path("checkpoints/shipped")) -> None:
    """Give the second stage's decoder the parts that all of the first stage's data teaches."""
    config = configure(FinetuneConfig, {"config": Path(__file__).parent / "configs/shipped-1.toml"})
    precision = runtime.start(config.runtime)
    data = load_training_data(config, precision)
    parts = {"index": TextIndex, "word-check": WordCheck}
    fitted = {name: kind.fit(data.training_set) for name, kind in parts.items()}
    model = replace(read_model(FOLDER / "second").with_parts(**fitted), search=SEARCH)
    public = TextProjection({"is_public": True}, model.parts["text-projection"].arrays)
    model = model.with_parts(**{"text-projection": public})
    validator = Validator(config, data, "float32")
    write_model(validator.calibrated(model, validator.validate(model)), out)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"gather": gather, "finish": finish}, description=__doc__)
