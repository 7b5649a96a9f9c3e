"""The default pipeline's parts, added one at a time, with scores on the test split.

python -m benchmarks.parts --data FLICKR8K --table checkpoints/parts.csv

Finished runs and the table's rows are reused. Without --data, it prints the published table.
"""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import tyro

from data_tools.metrics.run_table import Arm, Facts, Row, add_row, read_rows, variety_facts
from simnet import api, runtime
from simnet.config.commands import FinetuneConfig
from simnet.config.evaluation import EvaluateConfig
from simnet.config.settings import with_settings
from simnet.objectives.judging import JudgeObjective
from simnet.objectives.pretraining import PRETRAINING_OBJECTIVES
from simnet.reports.comparison import summarise
from simnet.saved.models import read_model, write_model
from simnet.saved.recorded import configure
from simnet.saved.runs import read_run
from simnet.stages.model_scores import score_model
from simnet.stages.training_data import load_training_data
from simnet.stages.tuning import with_best_search
from simnet.stages.validation import Validator

TABLE = Path(__file__).with_suffix(".csv")
# Each row, and the one that it adds a part to.
ROWS = {
    "scratch": None,
    "tower": "scratch",
    "embedding": "tower",
    "guidance": "embedding",
    "judge": "guidance",
    "control": "guidance",
}
OTHER_GAINS = ("embedding", "scratch"), ("judge", "control"), ("judge", "scratch")


@dataclass(frozen=True)
class Flags:
    data: Path | None = None
    features: Path | None = None
    rows: tuple[str, ...] = tuple(ROWS)
    seeds: tuple[int, ...] = (0, 1, 2)
    out: Path = Path("checkpoints/parts")
    table: Path = TABLE


class ShuffledJudge(JudgeObjective):
    """`--shuffle-targets` would spoil the embedding too."""

    def fit(self, run, start):
        config = with_settings(run.config, {"shuffle_targets": True})
        return super().fit(replace(run, config=config), start)


@dataclass(frozen=True)
class OneDecoder(Validator):
    """Rows that differ only in their judge share their searches."""

    searches: dict = field(default_factory=dict)

    def decode(self, generator, images, decoding):
        key = replace(generator._model.search, judge_weight=0), decoding
        if key not in self.searches:
            self.searches[key] = super().decode(generator, images, decoding)
        return self.searches[key]


class Seed:
    def __init__(self, flags, seed):
        self.seed, self.folder, self.validator = seed, flags.out / f"seed-{seed}", None
        self.data = {"data": flags.data, "features": flags.features}

    def pretrained(self, name, **settings):
        out = self.folder / name / "pretrain"
        if not is_finished(out):
            api.pretrain(**self.data, seed=self.seed, out=out, **settings)
        return out

    def finetuned(self, name, pretraining=None, **settings):
        out = self.folder / name / "finetune"
        if not is_finished(out):
            start = self.data | {"from_scratch": True}
            if pretraining is not None:
                start = {"init": self.pretrained(name, **pretraining)}
            api.finetune(**start, seed=self.seed, out=out, **settings)
        return out

    def with_judge(self, name, judge):
        """The default run's model with another judge or none, and a search chosen anew."""
        run = self.finetuned("default", {})
        config = configure(FinetuneConfig, {"config": run / "config.toml"})
        model = replace(read_model(run), search=config.search)
        if not self.validator:
            precision = runtime.start(config.runtime)
            data = load_training_data(config, precision, model)
            self.validator = OneDecoder(config, data, precision)
        model = model.with_parts(judge=judge, confidence=None)
        tuned = with_best_search(model, self.validator, config.left_open)
        print(name, tuned.facts["search"])
        write_model(tuned.model, self.folder / name / "model")
        return self.folder / name / "model", tuned.validation.scores.corpus["CIDEr"]

    def measure(self, name):
        if name == "scratch":
            run = self.finetuned(name)
        elif name == "tower":
            run = self.finetuned(name, {"objective": "judge"}, judge_weight=0)
        else:
            run = self.finetuned("default", {})
        result = read_run(run)["result"]
        model, on_val = run, (result["unhelped"] if name == "embedding" else result)["CIDEr"]
        if name == "guidance":
            model, on_val = self.with_judge(name, None)
        if name == "control":
            control = self.pretrained(name, objective="embedding+shuffled-judge")
            model, on_val = self.with_judge(name, read_model(control).parts["judge"])
        flags = {"model": model, "split": "test", "plain": name == "embedding"}
        found = score_model(configure(EvaluateConfig, self.data | flags | {"bootstrap_samples": 1}))
        sizes = self.seed, result["parameters"], math.nan, result["best_epoch"], 100 * on_val
        return Row.of(Arm("ST", name), Facts(*sizes, **variety_facts(found.traits)), found.scores)


def is_finished(folder):
    return (folder / "run.json").exists() and read_run(folder)["result"] is not None


def show(rows):
    def compared(name, base):
        arms = [Arm("ST", each) for each in (base or name, name)]
        return summarise(rows, list(dict.fromkeys(arms)), arms[0])[-1]

    def gain(summary):
        gap = summary.gap("CIDEr")
        return f"{gap.value:+.1f} ({gap.low:+.1f} to {gap.high:+.1f})" if summary.gaps else ""

    present = {row.arm.start for row in rows}
    for name in (name for name in ROWS if name in present):
        own = compared(name, ROWS[name])
        means = (f"{own.mean_and_deviation(metric)[0]:.1f}" for metric in ("Bleu_4", "METEOR"))
        cider = "{:.1f} ± {:.1f}".format(*own.mean_and_deviation("CIDEr"))
        print("", name, own.seeds, *means, cider, gain(own), "", sep=" | ")
    for name, base in (pair for pair in OTHER_GAINS if present.issuperset(pair)):
        print(f"{name} over {base}: {gain(compared(name, base))}")


def main(flags):
    PRETRAINING_OBJECTIVES["shuffled-judge"] = ShuffledJudge()
    done = {(row.arm.start, row.facts.seed) for row in read_rows(flags.table)}
    for seed in (Seed(flags, number) for number in flags.seeds if flags.data):
        for name in (name for name in flags.rows if (name, seed.seed) not in done):
            add_row(flags.table, seed.measure(name))
    show(read_rows(flags.table))


if __name__ == "__main__":
    main(tyro.cli(Flags, description=__doc__))
