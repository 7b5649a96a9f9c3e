"""Which parts of a pretrained run help a fine-tuned vision-language model, on validation images.

python -m benchmarks.helping_smolvlm --tuned RUN --pretrained RUN --out FOLDER

The parts only change the search, so one set of adapters serves for every row. The model with all
of them, as `finetune --decoder ID --init PRETRAINED` would leave it, is written to --out.
"""

from dataclasses import replace
from pathlib import Path

import tyro

from benchmarks.parts import OneDecoder
from simnet import runtime
from simnet.config.commands import FinetuneConfig
from simnet.saved.models import read_model, write_model
from simnet.saved.recorded import configure, recorded_settings, starting_model
from simnet.stages.finetune import without_captions
from simnet.stages.first_model import first_model
from simnet.stages.training_data import load_training_data
from simnet.stages.tuning import with_best_search

WEIGHTS = ("guidance", "consensus", "judge_weight")
ROWS = {
    "Reranking by the judge": ("judge_weight",),
    "Reranking by consensus": ("consensus",),
    "Guidance": ("guidance",),
    "All three": WEIGHTS,
}


def main(tuned: Path, pretrained: Path, out: Path) -> None:
    settings = {name: recorded_settings(tuned)[name] for name in ("decoder", "grid", "precision")}
    config = configure(FinetuneConfig, settings | {"init": pretrained, "out": out})
    precision, init = runtime.start(config.runtime), starting_model(config)
    validator = OneDecoder(config, load_training_data(config, precision, init), precision)
    model = first_model(config, validator.data, init).model
    model = replace(model, weights=read_model(tuned).weights, is_finished=True)
    model = without_captions(model, config)

    for name, weights in ROWS.items():
        off = {weight: 0.0 for weight in WEIGHTS if weight not in weights}
        best = with_best_search(model.with_search(**off), validator, {*weights, "beam_size"})
        cider = 100 * best.validation.scores.corpus["CIDEr"]
        print(f"| {name} | {cider:.1f} | {best.facts['search']} |", flush=True)
    if best.model.search_helpers(best.model.search):
        unhelped = best.model.with_search(**dict.fromkeys(WEIGHTS, 0.0))
        cider = 100 * validator.validate(unhelped).scores.corpus["CIDEr"]
        print(f"| That beam without them | {cider:.1f} |")
    write_model(best.model, out)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
