"""What similar images add to a decoder. Every row of a decoder uses the very same weights.

python -m benchmarks.similarity --data FLICKR8K --resnet50 F.npz --siglip F.npz

Finished runs and rows are reused. Each run's scores go to similarity.csv.
"""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import tyro

from data_tools.datasets import load_dataset
from data_tools.io.progress import say
from data_tools.metrics import score
from data_tools.metrics.across_seeds import gap
from data_tools.metrics.run_table import Arm, Facts, Row, add_row, read_rows, runs_of
from simnet import runtime
from simnet.config.commands import FinetuneConfig
from simnet.config.decoding import Decoding, SearchConfig
from simnet.decoding.generator import CaptionGenerator
from simnet.reports.comparison import markdown, spell_gap
from simnet.saved.decoders import CAPTIONER, SavedDecoder
from simnet.saved.features import features_for
from simnet.saved.recorded import configure
from simnet.similarity.guidance import guide
from simnet.similarity.index import NeighbourIndex, build_index
from simnet.stages import finetune
from simnet.stages.evaluate import variety
from simnet.stages.training_data import load_training_data

TABLE = Path(__file__).with_suffix(".csv")
DECODERS = {
    "resnet50": {"preset": "similarity", "encoder": "resnet50"},
    "siglip": {"preset": "similarity", "encoder": "siglip"},
    "best": {"preset": "best", "encoder": "siglip"},
    "best-resnet50": {"preset": "best", "encoder": "resnet50"},
}
# A memory, and how the preset's search is changed. The baseline has neither.
ADVICE = {
    "cos-consensus": ("cos", {"guidance": 0, "neighbours": 10}),
    "learned-consensus": ("learned", {"guidance": 0}),
    "similarity": ("learned", {}),
    "distilled": ("distilled", {}),
}
ROWS = {
    "resnet50": ["cos-consensus", "learned-consensus", "similarity"],
    "siglip": ["cos-consensus", "similarity"],
    "best": ["cos-consensus", "similarity", "distilled"],
    "best-resnet50": ["distilled"],
}
PLAIN_SEARCHES = [
    SearchConfig(size, penalty, bonus)
    for size in (3, 5, 20)
    for penalty, bonus in ((0.7, 0.0), (0.0, 0.4), (0.0, 0.8))
]


@dataclass(frozen=True)
class Flags:
    data: Path
    resnet50: Path | None = None
    """Its features. None: they are extracted."""
    siglip: Path | None = None
    decoders: tuple[str, ...] = tuple(DECODERS)
    seeds: int = 3
    runs: Path = Path("checkpoints/similarity")
    table: Path = TABLE


def measure(flags, decoder, precision):
    typed = DECODERS[decoder] | {"data": flags.data}
    typed["features"] = getattr(flags, typed["encoder"])
    done = {(row.arm, row.facts.seed) for row in read_rows(flags.table)}
    plain, memories = None, {}
    for seed in range(flags.seeds):
        arms = [Arm(decoder, "scratch", name) for name in ("baseline", *ROWS[decoder])]
        if not (arms := [arm for arm in arms if (arm, seed) not in done]):
            continue
        config = configure(
            FinetuneConfig, typed | {"seed": seed, "out": flags.runs / decoder / f"seed-{seed}"}
        )
        result = finetune.run(config)
        saved, corpus = (
            SavedDecoder.read(config.out, CAPTIONER),
            load_training_data(config, precision),
        )
        dataset = load_dataset(config.source, need_images=not typed["features"])
        test = dataset.split("test")
        features = features_for(saved, test, config.extraction, precision).values
        plain = plain or best_plain_search(saved, corpus)

        for arm in arms:
            kind, changes = ADVICE.get(arm.variant, (None, {}))
            if kind and kind not in memories:
                training = corpus.features[: corpus.training], corpus.tokens[: corpus.training]
                index = NeighbourIndex(
                    build_index(*training, corpus.vocabulary, kind), corpus.vocabulary
                )
                memories[kind] = partial(guide, index)
            beam = replace(config.search, **changes) if kind else plain
            captions, scores, seconds = decode(saved, beam, memories.get(kind), features, test)
            traits = variety(captions, dataset.split("train"), "word")
            shares = (100 * traits[name] for name in ("distinct_share", "novel_share"))
            facts = Facts(
                seed,
                result["parameters"],
                seconds,
                result["best_epoch"],
                math.nan,
                *shares,
                traits["words_used"],
            )
            add_row(flags.table, Row.of(arm, facts, scores))


def best_plain_search(saved, corpus):
    held_out = corpus.features[corpus.training :]

    def validation_score(beam):
        found = decode(saved, beam, None, held_out, corpus.validation)[1].corpus["CIDEr"]
        say(f"{beam}: validation CIDEr {100 * found:.1f}")
        return found

    return max(PLAIN_SEARCHES, key=validation_score)


def decode(saved, beam, memory, features, examples):
    about = saved.description
    generator = CaptionGenerator(
        [saved.decoder("float32").for_search()], about.vocabulary, about.text, beam, memory
    )
    generator.generate([features[: 384 // beam.beam_size]], Decoding())  # compiles
    start = time.process_time()
    captions = [best for (best,) in generator.generate([features], Decoding())]
    seconds = time.process_time() - start
    texts = {each.id: caption.text for each, caption in zip(examples, captions, strict=True)}
    return captions, score(texts, {each.id: each.captions for each in examples}), seconds


def print_table(rows):
    scores = ("Bleu_4", "METEOR", "CIDEr")
    facts = ("seconds", "distinct_share", "novel_share", "words_used")
    table = [
        ["Decoder", "Search", *scores, *(f"{name} gain" for name in scores), "Over cos", *facts]
    ]
    for arm in dict.fromkeys(row.arm for row in rows):
        runs = [runs_of(rows, arm, name) for name in scores]
        cells = [f"{each.scores.mean():.1f} ± {each.scores.std(ddof=1):.1f}" for each in runs]
        for other, name in [*(("baseline", name) for name in scores), ("cos-consensus", "CIDEr")]:
            base = runs_of(rows, replace(arm, variant=other), name)
            compares = base.scores.size and other != arm.variant
            cells.append(spell_gap(gap([runs_of(rows, arm, name)], [base])) if compares else "")
        own = [vars(row.facts) for row in rows if row.arm == arm]
        cells += [f"{sum(each[name] for each in own) / len(own):.1f}" for name in facts]
        table.append([arm.layers, arm.variant, *cells])
    print(markdown(table))


def main(flags):
    precision = runtime.start(runtime.RuntimeConfig())
    for decoder in flags.decoders:
        measure(flags, decoder, precision)
    print_table(read_rows(flags.table))


if __name__ == "__main__":
    main(tyro.cli(Flags, description=__doc__))
