"""A stacked-attention model with its words and answers: storing it, and answering with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from data_tools.datasets.identity import Keys, TrainingKeys
from data_tools.errors import InputError
from data_tools.features.regions import RegionStore
from data_tools.io.images import Framing, load_image
from data_tools.io.progress import warn
from data_tools.questions.table import QuestionTable, capacity_for
from data_tools.text.batching import NO_ITEM, Capacity
from data_tools.text.vocabulary import Vocabulary
from simnet import runtime
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.vit_configs import is_vit_name
from simnet.encoders.weights import Checkpoint, read_checkpoint
from simnet.models.weights import restore, weights_of
from simnet.parts.model import EncoderRecord
from simnet.runtime import Precision
from simnet.saved.model_files import (
    DESCRIPTION_FILE,
    locate,
    read_model_files,
    read_record,
    read_words,
    write_model_files,
)
from simnet.vqa.config import AttentionConfig, QuestionTextConfig
from simnet.vqa.network import Reply, StackedAttention

if TYPE_CHECKING:
    from simnet.encoders.loading import Encoder
    from simnet.encoders.streaming import Source

KIND = "stacked-attention"
NO_ENCODER = EncoderRecord(None, None, 1)
"""That of a blind model."""

_IMAGES_IN_A_BATCH = 16

RegionArray = Float[np.ndarray, "images regions width"] | RegionStore


@dataclass(frozen=True)
class AnswererDescription:
    """What model.json holds."""

    model: AttentionConfig
    text: QuestionTextConfig
    encoder: EncoderRecord
    answers: tuple[str, ...]
    vocabulary: Vocabulary

    @classmethod
    def read(cls, folder: Path, document: Mapping[str, Any]) -> "AnswererDescription":
        model = read_record(folder, document, "model", AttentionConfig)
        text = read_record(folder, document, "text", QuestionTextConfig)
        encoder = read_record(folder, document, "encoder", EncoderRecord).found_in(folder)
        known = [(spec.name, spec.region_width) for spec in ENCODERS.values()]
        if (
            not model.blind
            and (encoder.name, encoder.width) not in known
            and not is_vit_name(str(encoder.name))
        ):
            raise InputError(f'{folder / DESCRIPTION_FILE} is damaged, in "encoder".')
        answers, words = (read_words(folder, document, key) for key in ("answers", "vocabulary"))
        return cls(model, text, encoder, answers, Vocabulary(words))

    def write(self, folder: Path, training_images: Keys, network: StackedAttention) -> None:
        document = {"kind": KIND, **asdict(self), "vocabulary": self.vocabulary.words}
        write_model_files(folder, document, weights_of(network), TrainingKeys(training_images))

    def new_network(self, seed: int, precision: Precision) -> StackedAttention:
        sizes = self.encoder.width, len(self.vocabulary), len(self.answers)
        return StackedAttention(self.model, *sizes, nnx.Rngs(seed), precision)

    def table(self, questions: Sequence[str], images: Sequence[int]) -> QuestionTable:
        tokens = [self.text.tokenize(question) for question in questions]
        return QuestionTable.build(tokens, images, self.vocabulary)


@dataclass(frozen=True)
class Answer:
    probabilities: dict[str, float]
    """Of every answer that the model knows, the likeliest first."""
    attention: Float[np.ndarray, "hops regions"]
    """The regions form a square, row by row."""

    @property
    def text(self) -> str:
        return next(iter(self.probabilities))


@dataclass(frozen=True)
class Answerer:
    """`Answerer.load(folder).ask(image, question).text`."""

    description: AnswererDescription
    network: StackedAttention
    encoder_weights: Path | None = None
    precision: Precision = "float32"
    training_images: Keys | None = None

    @classmethod
    def load(
        cls,
        folder: Path | str,
        *,
        encoder_weights: Path | str | None = None,
        precision: Literal["auto", "float32", "bfloat16"] = "auto",
    ) -> "Answerer":
        settled = runtime.start(runtime.RuntimeConfig(precision))
        local = None if encoder_weights is None else Path(encoder_weights)
        folder = locate(Path(folder))
        document, weights, keys, _ = read_model_files(folder, KIND)
        description = AnswererDescription.read(folder, document)
        network = restore(folder, partial(description.new_network, 0, settled), weights)
        return cls(description, network, local, settled, keys.images if keys else None)

    def ask(self, image: "Source", question: str) -> Answer:
        """`image` is a path, a Pillow image or an array."""
        description = self.description
        if not (tokens := description.text.tokenize(question)):
            raise InputError("The question has no words. Ask as in 'What is on the table?'.")
        if unknown := [word for word in tokens if word not in description.vocabulary]:
            warn(f"the model doesn't know {', '.join(map(repr, dict.fromkeys(unknown)))}")
        words = description.table([question], [0]).words
        features = self._regions(image)
        reply = _reply(self.network, features, words, capacity_for(words))
        chances = np.asarray(jax.nn.softmax(reply.logits[0, 0]))
        order = np.argsort(-chances, kind="stable")
        attention = np.reshape(reply.attention, (description.model.hops, features.shape[1]))
        return Answer({description.answers[n]: float(chances[n]) for n in order}, attention)

    def answer_all(self, table: QuestionTable, features: RegionArray) -> list[str]:
        """The likeliest answer to each of the table's questions."""
        best = {number: row.argmax() for number, row in self.logits(table, features)}
        return [self.description.answers[best[number]] for number in range(len(best))]

    def logits(
        self, table: QuestionTable, features: RegionArray
    ) -> Iterator[tuple[int, Float[np.ndarray, " answers"]]]:
        """With each question's number, in any order. Those of a large data set take gigabytes."""
        batches = table.batches(_IMAGES_IN_A_BATCH, np.random.default_rng(0))
        capacity, network = capacity_for(batches["words"]), jax.device_put(self.network)
        for step, places in enumerate(batches["questions"]):
            reply = _reply(
                network, features[batches["images"][step]], batches["words"][step], capacity
            )
            is_real = places != NO_ITEM
            yield from zip(places[is_real].tolist(), np.asarray(reply.logits)[is_real], strict=True)

    def framing(self, size: int) -> Framing:
        return self._encoder.spec.framing_at(size)

    def checkpoint(self) -> Checkpoint:
        """The encoder's weights, which must be those of training."""
        own = self.description.encoder
        checkpoint = read_checkpoint(str(own.name), self.encoder_weights, own.weights)
        if own.weights not in (None, checkpoint.fingerprint):
            raise InputError(
                f"The model was trained on {own}, but {checkpoint.path} holds the weights "
                f"{checkpoint.fingerprint}. Name the model's own with --encoder-weights."
            )
        return checkpoint

    @cached_property
    def _encoder(self) -> "Encoder":
        return self.checkpoint().load(self.precision)

    def _regions(self, image: "Source") -> Float[np.ndarray, "1 regions width"]:
        if self.description.model.blind:
            return np.zeros((1, 1, 1), np.float32)
        spec = self._encoder.spec
        pixels = load_image(image, spec.region_image_size, spec.framing)
        return self._encoder.encode_regions(pixels[None])


@partial(jax.jit, static_argnames="capacity")
def _reply(
    network: StackedAttention,
    features: Float[Array, "images regions width"],
    words: Int[Array, "images questions steps"],
    capacity: Capacity,
) -> Reply:
    return network(features, words, capacity)
