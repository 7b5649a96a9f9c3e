"""The commands as Python functions.

Each takes its command's flags as keywords, such as `hidden_size=256` or `from_scratch=True`, and
paths as text or `Path`. It returns what the command prints with `--json`, in which scores run from
0 and an undefined one is None. A mistake raises `simnet.InputError`, and nothing exits Python.
"""

from collections.abc import Callable
from typing import Any, Literal, NotRequired, TypedDict

from simnet.config.ablation import AblateConfig
from simnet.config.commands import ExportConfig, FinetuneConfig, PretrainConfig
from simnet.config.evaluation import EvaluateConfig
from simnet.config.features import ExtractConfig
from simnet.saved.recorded import configure
from simnet.stages import run_stage

__all__ = [
    "AblateResult",
    "EvaluateResult",
    "ExportResult",
    "ExtractResult",
    "FinetuneResult",
    "PretrainResult",
    "ablate",
    "evaluate",
    "export",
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
    """`errors` has the validation error of `network`, `cos` and `mean`, for each metric of ψ.

    A plug-in's objective gives its `val_loss` in place of those.
    """

    best_epoch: int
    training_pairs: int
    validation_pairs: int
    seconds: float
    errors: NotRequired[dict[str, dict[str, float | None]]]
    examples: NotRequired[list[dict[str, Any]]]
    val_loss: NotRequired[float | None]
    nearest: NotRequired[dict[str, float | None]]


class _Scores(TypedDict):
    Bleu_1: float
    Bleu_2: float
    Bleu_3: float
    Bleu_4: float
    METEOR: float | None
    ROUGE_L: float
    CIDEr: float | None


class FinetuneResult(_Scores):
    """The best epoch's validation scores, and a few of its captions.

    `search` has the settings that the validation images chose, and `unhelped` the scores with no
    guide and no reranker. The other optional keys come with `adapt`. If `adapted` is false, the
    scores are the starting model's.
    """

    samples: list[dict[str, str]]
    best_epoch: int
    parameters: int
    seconds: float
    search: NotRequired[dict[str, float]]
    unhelped: NotRequired[dict[str, float | None]]
    before: NotRequired[dict[str, float | None]]
    after: NotRequired[dict[str, float | None]]
    difference: NotRequired[dict[str, Any]]
    adapted: NotRequired[bool]


class EvaluateResult(_Scores):
    """Scores and their 95% intervals. The optional keys need a model, a baseline or `per_image`."""

    images: int
    intervals: dict[str, list[float | None]]
    split: str | None
    images_available: int
    tokens: str
    dangling_captions: int
    distinct_share: float
    words_used: int
    commonest_captions: list[dict[str, Any]]
    unsupported_share: NotRequired[float | None]
    missed_share: NotRequired[float | None]
    chair_s: NotRequired[float | None]
    chair_i: NotRequired[float | None]
    object_recall: NotRequired[float | None]
    gender_error_share: NotRequired[float | None]
    dangling_share: NotRequired[float | None]
    repeat_share: NotRequired[float | None]
    mean_length: NotRequired[float | None]
    chair_truth: NotRequired[Literal["references", "labels"]]
    missing_from_baseline: NotRequired[int]
    perplexity: NotRequired[float]
    novel_share: NotRequired[float | None]
    unfinished_share: NotRequired[float]
    seen_in_training: NotRequired[int | None]
    unfinished_run: NotRequired[dict[str, int | None] | None]
    image_text: NotRequired[float]
    baseline: NotRequired[dict[str, float | None]]
    differences: NotRequired[dict[str, dict[str, Any]]]
    per_image: NotRequired[list[dict[str, Any]]]


class ExportResult(TypedDict):
    """The validation scores of the model and of its copy. They are None without the data."""

    out: str
    before: dict[str, float | None] | None
    after: dict[str, float | None] | None
    rare_words: list[str] | None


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


def export(**flags: Any) -> ExportResult:
    """Write a copy of `model` that is safe to share into the folder `out`."""
    return run_stage(configure(ExportConfig, flags))


def ablate(*, on_epoch: EpochCallback | None = None, **flags: Any) -> AblateResult:
    """Compare recipes over several seeds, as in `layers=["ST", "2ST"], vary=["cell=lstm,gru"]`.

    `on_epoch` is called for every epoch of every run. If a run fails, the others are finished and
    the tables written before the error is raised.
    """
    return run_stage(configure(AblateConfig, flags), on_epoch=on_epoch)
