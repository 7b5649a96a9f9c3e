"""Guided searches on finished decoders: neighbours by cos beside those that were learned from ψ.

simnet ablate --config benchmarks/configs/simnet.toml --data FLICKR8K --out checkpoints/simnet
python -m benchmarks.searches --ablation checkpoints/simnet

Each run's scores go to searches.csv, whose rows are reused.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import tyro

from data_tools.datasets import load_dataset
from data_tools.metrics import score
from data_tools.metrics.run_table import Arm, Facts, Row, add_row, read_rows, variety_facts
from simnet.config.commands import FinetuneConfig
from simnet.config.decoding import Decoding, SearchConfig
from simnet.config.files import read_preset
from simnet.config.settings import with_settings
from simnet.decoding.generator import CaptionGenerator
from simnet.encoders.features import load_features
from simnet.reports.comparison import cells, markdown, summarise
from simnet.retrieval.index import NeighbourIndex
from simnet.saved.models import read_model
from simnet.saved.recorded import configure
from simnet.saved.runs import read_run
from simnet.stages.model_scores import variety
from simnet.stages.training_data import load_training_data

TABLE = Path(__file__).with_suffix(".csv")
# Each row's start, and the index that guides its search. None: the decoder's own.
ROWS = {
    Arm("ST", "scratch", "cos"): "cos",
    Arm("ST", "scratch", "learned"): "learned",
    Arm("ST", "pretrained", "own"): None,
}


@dataclass(frozen=True)
class Flags:
    ablation: Path
    table: Path = TABLE


@cache
def load(source, extraction):
    config = replace(FinetuneConfig(), source=source, extraction=extraction)
    test = load_dataset(source, need_images=not extraction.features).split("test")
    features = load_features(test, extraction, default_encoder="resnet50").values
    return load_training_data(config, "float32"), test, features


@cache
def index_for(source, extraction, kind):
    data = load(source, extraction)[0]
    return NeighbourIndex.fit(data.training_set, kind)


def measure(folder, arm, kind):
    config = configure(FinetuneConfig, {"config": folder / "config.toml"})
    data, test, features = load(config.source, config.extraction)
    saved, result = read_model(folder), read_run(folder)["result"]
    if kind:
        saved = saved.with_parts(index=index_for(config.source, config.extraction, kind))
    search = with_settings(SearchConfig(), read_preset("simnet", FinetuneConfig))
    generator = CaptionGenerator.of([replace(saved, search=search)], "float32")
    captions = [best for (best,) in generator.generate([features], Decoding())]
    texts = {example.id: caption.text for example, caption in zip(test, captions, strict=True)}
    traits = variety(captions, data.examples[: data.training], "word")
    references = {example.id: example.captions for example in test}
    traits |= score(texts, references, metrics=["distinct_share", "words_used"]).corpus
    facts = Facts(
        config.training.seed,
        result["parameters"],
        math.nan,
        result["best_epoch"],
        math.nan,
        **variety_facts(traits),
    )
    return Row.of(arm, facts, score(texts, references))


def main(flags):
    done = {(row.arm, row.facts.seed) for row in read_rows(flags.table)}
    for arm, kind in ROWS.items():
        for folder in sorted(flags.ablation.glob(f"runs/ST_{arm.start}/seed-*/finetune")):
            is_finished = read_run(folder)["result"] is not None
            if is_finished and (arm, read_run(folder)["settings"]["seed"]) not in done:
                add_row(flags.table, measure(folder, arm, kind))
    print(markdown(cells(summarise(read_rows(flags.table), list(ROWS), next(iter(ROWS))))))


if __name__ == "__main__":
    main(tyro.cli(Flags, description=__doc__))
