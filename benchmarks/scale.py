"""Time and peak memory as the data grows. Every measurement is a process of its own.

python -m benchmarks.scale                                  made-up data, up to COCO's size
python -m benchmarks.scale --data FLICKR8K --features F.npz  up to a million quadruples
python -m benchmarks.scale --layers 3TF                     made-up regions, and fine-tuning
"""

import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from benchmarks.made_up import write_made_up
from benchmarks.measures import apart, peak_gigabytes
from simnet.cli import print_table
from simnet.config.commands import FinetuneConfig, PretrainConfig
from simnet.objectives.captioning import captioning_task
from simnet.objectives.paper import PaperObjective
from simnet.objectives.towers import pair_task
from simnet.saved.recorded import configure
from simnet.stages.first_model import first_model
from simnet.stages.pretrain import build_quadruples
from simnet.stages.training_data import load_training_data
from simnet.stages.validation import Validator
from simnet.training.trainer import Trainer

COCO_TRAINING, COCO_HELD_OUT, COCO_WORDS = 113_287, 10_000, 9_566


@dataclass(frozen=True)
class Flags:
    data: Path | None = None
    features: Path | None = None
    steps: int = 200
    """Of pretraining, on the made-up data."""
    hidden_size: int = 512
    objective: str = "paper"
    layers: str | None = None
    """Fine-tune this layout on 49 x 768 regions for each image, in place of pretraining."""
    parts: tuple[int, ...] = (10, 1)
    """Sizes of the made-up data, as a tenth of COCO's and the whole."""


def stages(typed: dict, steps: int) -> Iterator[str]:
    config = configure(PretrainConfig, typed)
    corpus = load_training_data(config, "float32")
    yield "reading"
    if config.objective == "embedding":
        from simnet.retrieval.index import NeighbourIndex

        index = NeighbourIndex.fit(corpus.training_set, "learned", for_decoder=True)
        yield "the embedding, and every training image's neighbours"
        index.describe_training(corpus.training_set.vectors)[np.arange(1024)]
        index.predict_phrases(corpus.features[-512:], 128)
        yield "using the index for the decoder and for guidance"
        return
    quadruples = build_quadruples(config, corpus)
    yield f"clusters and {(~quadruples.is_validation).sum():,} quadruples"
    if steps:
        paper, start = PaperObjective("paper"), first_model(config, corpus)
        pairs, held_out = paper.split(config, corpus, quadruples, start.model)
        tower = start.decoder(corpus, held_out.images, 0, "float32")
        network = paper.network(config, start.model, tower, pairs, held_out)
        task = pair_task(network, pairs, held_out.table, held_out.images, config)
        trainer = Trainer(task, config.training)
        states = trainer.finish_epoch(trainer.first_state())
        yield f"{next(int(s.step) for s in states if s.step >= steps)} steps of pretraining"


def attending_stages(typed: dict, steps: int) -> Iterator[str]:
    config = configure(FinetuneConfig, typed | {"from_scratch": True})
    corpus = load_training_data(config, "float32")
    yield "reading, and checking the regions"
    start = first_model(config, corpus)
    task = captioning_task(config, corpus, start, None, "float32")
    trainer = Trainer(task, config.training)
    state = next(s for s in trainer.finish_epoch(trainer.first_state()) if s.step >= steps)
    yield f"{int(state.step)} steps of fine-tuning"
    Validator(config, corpus, "float32").of_each_epoch(start.model)(trainer.model(state))
    yield "validation"


def measure(size: str, typed: dict, steps: int) -> list[list[str]]:
    rows, start = [], time.perf_counter()
    for stage in (attending_stages if "layers" in typed else stages)(typed, steps):
        peak = peak_gigabytes()
        rows.append([f"{size}: {stage}", f"{time.perf_counter() - start:.1f}", f"{peak:.2f}"])
        start = time.perf_counter()
    return rows


def main(flags: Flags) -> None:
    rows = [["", "Seconds", "Peak GB so far"]]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SIMNET_CACHE"] = scratch
        if flags.data:
            typed = {"data": flags.data, "features": flags.features}
            apart(measure, "", typed | {"pairs": 100}, 0)  # compiles the scoring loops
            for pairs in (100_000, 1_000_000):
                rows += apart(measure, flags.data.name, typed | {"pairs": pairs}, 0)
        for part in () if flags.data else flags.parts:
            sizes = COCO_TRAINING // part, 4096, COCO_WORDS, COCO_HELD_OUT // part
            if flags.layers:
                sizes = sizes[0], 768, *sizes[2:], (49, 768)
            data, features = apart(write_made_up, Path(scratch), *sizes)
            typed = {"data": data, "features": features, "hidden_size": flags.hidden_size}
            typed |= {"layers": flags.layers} if flags.layers else {"objective": flags.objective}
            rows += apart(measure, f"{sizes[0] + sizes[3]:,} made-up images", typed, flags.steps)
    print_table(rows)


if __name__ == "__main__":
    main(tyro.cli(Flags))
