"""A captioner's scores on the validation images, and the confidence that is calibrated on them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from data_tools.features.regions import ImageFeatures
from data_tools.io.progress import warn
from data_tools.metrics import METRICS, Scores, score
from data_tools.text.vocabulary import CaptionTable
from simnet.config.commands import FinetuneConfig
from simnet.config.decoding import Decoding
from simnet.decoding.confidence import FEWEST_IMAGES, fit_chance, fit_familiarity
from simnet.decoding.generator import CaptionGenerator
from simnet.decoding.protocol import Decoded
from simnet.hosts import divided
from simnet.runtime import Precision
from simnet.saved.decoders import SavedDecoder, generator_for
from simnet.saved.features import features_for
from simnet.stages.training_data import TrainingData
from simnet.training.trainer import Metrics

_SAMPLES = 5
_COLLAPSED_SHARE = 0.8


@dataclass(frozen=True)
class Validation:
    images: ImageFeatures
    decoded: Decoded
    captions: dict[str, str]
    scores: Scores

    @property
    def metrics(self) -> Metrics:
        names = list(self.captions)
        places = np.linspace(0, len(names) - 1, min(len(names), _SAMPLES), dtype=int)
        samples = [{"image": names[n], "caption": self.captions[names[n]]} for n in places]
        return {**self.scores.corpus, "samples": samples}


def validate_captions(
    generator: CaptionGenerator, images: ImageFeatures, data: TrainingData, config: FinetuneConfig
) -> Validation:
    examples = data.validation
    decoded = Decoded(
        *divided(len(examples), lambda rows: generator.decode([images.take(rows)], Decoding()))
    )
    written = map(generator.text, decoded.words[:, 0].tolist())
    captions = {example.name: text for example, text in zip(examples, written, strict=True)}
    references = {example.name: example.captions for example in examples}
    metrics = list(dict.fromkeys([*METRICS, config.selection_metric]))
    scores = score(captions, references, unit=config.text.tokens, metrics=metrics)
    return Validation(images, decoded, captions, scores)


def validation_loss(
    generator: CaptionGenerator, images: ImageFeatures, captions: CaptionTable
) -> float:
    """The cross-entropy for each token, without dropout."""
    by_length = np.argsort(captions.lengths)  # a batch costs as much as its longest caption
    targets, owners = captions.targets[by_length], captions.images[by_length]
    (totals,) = divided(
        len(targets), lambda rows: [generator.log_likelihood([images], targets[rows], owners[rows])]
    )
    return float(-totals.sum(dtype=np.float64) / captions.lengths.sum())


def validate_saved(
    saved: SavedDecoder, data: TrainingData, config: FinetuneConfig, precision: Precision
) -> Validation:
    """With the model's own search."""
    images = ImageFeatures(data.raw_features, data.regions).take(slice(data.training, None))
    if config.train_encoder:
        images = features_for(saved, data.validation, config.extraction, precision).images
    return validate_captions(generator_for([saved], precision), images, data, config)


def calibrated(
    saved: SavedDecoder, found: Validation, data: TrainingData, config: FinetuneConfig
) -> SavedDecoder:
    """Too few validation images leave it uncalibrated."""
    vectors, by_image, tensors = found.images.vectors, found.scores.per_image(), {}
    if len(vectors) >= FEWEST_IMAGES:
        cider = np.array([by_image[name]["CIDEr"] for name in found.captions])
        tensors = fit_chance(vectors, found.decoded, saved.agreement, cider)
    photographs = vectors[: len(vectors) - data.held_out_text]
    if len(photographs) >= FEWEST_IMAGES and not config.train_encoder:
        tensors |= fit_familiarity(data.raw_features[: data.training], photographs)
    return saved.with_part("confidence", tensors)


def warn_if_collapsed(captions: list[str]) -> None:
    caption, count = Counter(captions).most_common(1)[0]
    if count > 2 and count >= _COLLAPSED_SHARE * len(captions):
        warn(
            f"the model writes the same caption for {count:,} of {len(captions):,} validation "
            f"images: {caption!r}. If that lasts, train for longer, or check the features."
        )
