"""The commands as Python functions.

Each takes its command's flags as keywords, such as `hidden_size=256` or `from_scratch=True`, and
paths as text or `Path`. It returns what the command prints with `--json`, in which scores run from
0 and an undefined one is None. A mistake raises `simnet.InputError`, and nothing exits Python.
"""

from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

from simnet.config.ablation import AblateConfig
from simnet.config.commands import FinetuneConfig, PretrainConfig
from simnet.config.evaluation import EvaluateConfig
from simnet.config.features import ExtractConfig
from simnet.saved.recorded import configure
from simnet.stages import run_stage

__all__ = [
    "AblateResult",
    "EvaluateResult",
    "ExtractResult",
    "FinetuneResult",
    "PretrainResult",
    "ablate",
    "evaluate",
    "extract",
    "finetune",
    "pretrain",
]

EpochCallback = Callable[[dict[str, Any]], object]


class ExtractResult(TypedDict):
    """The feature file that was written, and what made it."""

    out: str
    images: int
    width: int
    encoder: str
    weights: str
    approximate: bool
    regions: list[int] | None


class PretrainResult(TypedDict):
    """`errors` has the validation error of `network`, `cos` and `mean`, for each metric of ψ."""

    best_epoch: int
    training_pairs: int
    validation_pairs: int
    seconds: float
    errors: dict[str, dict[str, float | None]]
    nearest: NotRequired[dict[str, float | None]]


class _Scores(TypedDict):
    Bleu_1: float
    Bleu_2: float
    Bleu_3: float
    Bleu_4: float
    METEOR: float
    ROUGE_L: float
    CIDEr: float | None


class FinetuneResult(_Scores):
    """The best epoch's validation scores, and a few of its captions.

    The optional keys come with `adapt`. If `adapted` is false, the scores are the starting model's.
    """

    samples: list[dict[str, str]]
    best_epoch: int
    parameters: int
    seconds: float
    before: NotRequired[dict[str, float | None]]
    after: NotRequired[dict[str, float | None]]
    difference: NotRequired[dict[str, Any]]
    adapted: NotRequired[bool]


class EvaluateResult(_Scores):
    """Scores and their 95% intervals. The optional keys need a model, a baseline or `per_image`."""

    images: int
    intervals: dict[str, list[float | None]]
    dangling_captions: int
    perplexity: NotRequired[float]
    novel_share: NotRequired[float | None]
    distinct_share: NotRequired[float]
    unfinished_share: NotRequired[float]
    words_used: NotRequired[int]
    seen_in_training: NotRequired[int | None]
    image_text: NotRequired[float]
    baseline: NotRequired[dict[str, float | None]]
    differences: NotRequired[dict[str, dict[str, Any]]]
    per_image: NotRequired[list[dict[str, Any]]]


class AblateResult(TypedDict):
    """A row for each recipe, with the columns of table.csv."""

    rows: list[dict[str, Any]]


def extract(**flags: Any) -> ExtractResult:
    """Encode images into the feature file `out`."""
    return run_stage(configure(ExtractConfig, flags))


def pretrain(*, on_epoch: EpochCallback | None = None, **flags: Any) -> PretrainResult:
    """Learn how alike two images' captions are, and leave the model in the folder `out`.

    `on_epoch` gets each epoch's row of metrics.jsonl once that epoch is saved. If it raises an
    exception, training stops, and the same call later goes on from there.
    """
    return run_stage(configure(PretrainConfig, flags), on_epoch=on_epoch)


def finetune(*, on_epoch: EpochCallback | None = None, **flags: Any) -> FinetuneResult:
    """Train a captioner, and leave its best epoch in `out`. `on_epoch` is as for `pretrain`."""
    return run_stage(configure(FinetuneConfig, flags), on_epoch=on_epoch)


def evaluate(**flags: Any) -> EvaluateResult:
    """Score a `model` on a split of its data, or a `results` file against its `references`."""
    return run_stage(configure(EvaluateConfig, flags))


def ablate(*, on_epoch: EpochCallback | None = None, **flags: Any) -> AblateResult:
    """Compare recipes over several seeds, as in `layers=["ST", "2ST"], vary=["cell=lstm,gru"]`.

    `on_epoch` is called for every epoch of every run. If a run fails, the others are finished and
    the tables written before the error is raised.
    """
    return run_stage(configure(AblateConfig, flags), on_epoch=on_epoch)
