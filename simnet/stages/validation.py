"""A captioner's scores on the validation images, and the confidence that is calibrated on them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from data_tools.features.regions import ImageFeatures
from data_tools.io.progress import warn
from data_tools.metrics import Scores
from data_tools.metrics.objects import named_objects
from simnet.config.commands import VALIDATION_LOSS, FinetuneConfig
from simnet.config.decoding import Decoding
from simnet.decoding.generator import CaptionGenerator
from simnet.decoding.protocol import Decoded
from simnet.encoders.catalog import TRAINED
from simnet.encoders.loading import Encoder
from simnet.hosts import divided
from simnet.objectives.captioning import CaptionNetwork
from simnet.parts.confidence import FEWEST_IMAGES, Confidence, Written
from simnet.parts.model import Model
from simnet.parts.roles import Checker, Evidence
from simnet.runtime import Precision
from simnet.saved.features import encode_examples, features_for
from simnet.stages.scoring import score_validation
from simnet.training.data import TrainingData
from simnet.training.trainer import Metrics

_SAMPLES = 5
_COLLAPSED_SHARE = 0.8


@dataclass(frozen=True)
class Validation:
    images: ImageFeatures
    written: Written
    captions: dict[str, str]
    scores: Scores

    @property
    def metrics(self) -> Metrics:
        names = list(self.captions)
        places = np.linspace(0, len(names) - 1, min(len(names), _SAMPLES), dtype=int)
        samples = [{"image": names[n], "caption": self.captions[names[n]]} for n in places]
        return {**self.scores.corpus, "samples": samples}


@dataclass(frozen=True)
class Validator:
    config: FinetuneConfig
    data: TrainingData
    precision: Precision

    def validate(self, model: Model) -> Validation:
        """With the model's own search."""
        generator, images = CaptionGenerator.of([model], self.precision), self.images_for(model)
        return self.scored(generator, images, self.decode(generator, images, Decoding()))

    def images_for(self, model: Model) -> ImageFeatures:
        if not self.config.train_encoder:
            return self.data.validation_features
        examples, extraction = self.data.validation, self.config.extraction
        return features_for(model, examples, extraction, self.precision).images

    def of_each_epoch(self, model: Model) -> Callable[[CaptionNetwork], tuple[float, Metrics]]:
        """A task's `validate`, for a network that is the decoder of this model."""
        table = model.tokenizer.table(self.data.validation_captions)

        def validate(network: CaptionNetwork) -> tuple[float, Metrics]:
            generator = CaptionGenerator([model], [network.tower.for_search()])
            images, decoding = self._encoded_by(network), Decoding(plain=model.has_slow_search)
            found = self.scored(generator, images, self.decode(generator, images, decoding))
            _warn_if_collapsed(list(found.captions.values()))
            loss = generator.loss([images], table)
            by_loss = self.config.selection_metric == VALIDATION_LOSS
            merit = -loss if by_loss else found.scores.merit(self.config.comparing_metric)
            return merit, {"val_loss": loss, **found.metrics}

        return validate

    def calibrated(self, model: Model, found: Validation) -> Model:
        """With a confidence, unless there are too few validation images to fit one."""
        data, features = self.data, found.images.vectors
        if len(features) < FEWEST_IMAGES:
            return model
        seen, is_good = model.see(found.images), self._good_captions(model, found)
        part = Confidence.fit(seen, found.written, model.playing(Evidence), is_good)
        photographs = features[: len(features) - data.held_out_text]
        if len(photographs) >= FEWEST_IMAGES and not self.config.train_encoder:
            part = part.with_familiarity(data.features[: data.training], photographs)
        return model.with_parts(confidence=part)

    def _good_captions(self, model: Model, found: Validation) -> Bool[np.ndarray, " images"]:
        """Those with no invented object if the model can tell, or else the better half by CIDEr."""
        if model.playing(Checker):
            references = self.data.validation_captions.words
            is_true = np.array(
                [
                    {*named_objects(model.text.tokenize(caption))}
                    <= {name for words in own for name in named_objects(list(words))}
                    for caption, own in zip(found.captions.values(), references, strict=True)
                ]
            )
            if min(is_true.sum(), (~is_true).sum()) >= FEWEST_IMAGES:
                return is_true
        by_image = found.scores.per_image()
        cider = np.array([by_image[name]["CIDEr"] for name in found.captions])
        return cider >= np.median(cider)

    def _encoded_by(self, network: CaptionNetwork) -> ImageFeatures:
        if network.encoder is None:
            return self.data.validation_features
        encoder = Encoder(network.encoder, TRAINED, self.precision)
        return encode_examples(encoder, self.data.validation, network.grid).images

    def decode(
        self, generator: CaptionGenerator, images: ImageFeatures, decoding: Decoding
    ) -> Decoded:
        paths = [example.path for example in self.data.validation]
        arrays = divided(
            len(paths), lambda rows: generator.decode([images.take(rows)], decoding, paths[rows])
        )
        return Decoded(*arrays)

    def scored(
        self, generator: CaptionGenerator, images: ImageFeatures, decoded: Decoded
    ) -> Validation:
        examples, written = self.data.validation, generator.written(decoded)
        captions = {e.name: own[0] for e, own in zip(examples, written.captions, strict=True)}
        training, unit = self.data.examples[: self.data.training], self.data.text.tokens
        metrics = [self.config.comparing_metric]
        scores = score_validation(list(captions.values()), examples, training, unit, metrics)
        return Validation(images, written, captions, scores)


def _warn_if_collapsed(captions: list[str]) -> None:
    caption, count = Counter(captions).most_common(1)[0]
    if count > 2 and count >= _COLLAPSED_SHARE * len(captions):
        warn(
            f"the model writes the same caption for {count:,} of {len(captions):,} validation "
            f"images: {caption!r}. If that lasts, train for longer, or check the features."
        )
