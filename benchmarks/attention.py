"""Decoders that attend beside the best pooled one, with a plain beam and with guidance.

just attention FLICKR8K

This script is its last step. It gathers the rows of both ablations in attention.csv, and decodes
3TF again with the search of --preset transformer. Without ablations, it prints that file.
"""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import tyro

from data_tools.metrics.run_table import Arm, Row, add_row, read_rows, variety_facts
from simnet.config.commands import FinetuneConfig
from simnet.config.decoding import SearchConfig
from simnet.config.evaluation import EvaluateConfig
from simnet.config.files import read_preset
from simnet.config.settings import with_settings
from simnet.reports.comparison import cells, markdown, summarise
from simnet.saved.recorded import configure
from simnet.stages.ablation_plan import run_folder
from simnet.stages.model_scores import score_model

TABLE = Path(__file__).with_suffix(".csv")
POOLED, BEST = Arm("ST", "pretrained", "best"), Arm("3TF", "scratch")
GUIDED = replace(BEST, variant="guided")


@dataclass(frozen=True)
class Flags:
    layouts: Path = Path("checkpoints/attention")
    pooled: Path = Path("checkpoints/attention-pooled")
    table: Path = TABLE


def with_own_search(row, folder):
    search = with_settings(SearchConfig(), read_preset("transformer", FinetuneConfig))
    flags = asdict(search) | {"model": folder, "precision": "bfloat16", "bootstrap_samples": 1}
    val, test = (
        score_model(configure(EvaluateConfig, flags | {"split": split}))
        for split in ("val", "test")
    )
    facts = replace(row.facts, val_CIDEr=100 * val.corpus["CIDEr"], **variety_facts(test.traits))
    return Row.of(GUIDED, facts, test.scores)


def main(flags):
    done = {(row.arm, row.facts.seed) for row in read_rows(flags.table)}
    for ablation, variant in ((flags.layouts, ""), (flags.pooled, POOLED.variant)):
        for found in read_rows(ablation / "runs.csv"):
            row = replace(found, arm=replace(found.arm, variant=variant))
            add_row(flags.table, row)
            if row.arm == BEST and (GUIDED, row.facts.seed) not in done:
                folder = run_folder(ablation, found.arm, row.facts.seed, "finetune")
                add_row(flags.table, with_own_search(row, folder))

    rows = read_rows(flags.table)
    print(markdown(cells(summarise(rows, list(dict.fromkeys(r.arm for r in rows)), POOLED))))


if __name__ == "__main__":
    main(tyro.cli(Flags, description=__doc__))
