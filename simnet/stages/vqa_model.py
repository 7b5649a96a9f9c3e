"""A stacked-attention model with its words and answers: storing it, and answering with it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from data_tools.batching import NO_ITEM, Capacity
from data_tools.errors import InputError
from data_tools.images import load_image
from data_tools.progress import warn
from data_tools.questions.table import QuestionTable, room_for
from data_tools.tensor_files import check_shapes
from data_tools.vocabulary import SPECIAL_WORDS, Vocabulary
from simnet import model_files, runtime
from simnet.encoders.catalog import ENCODERS, EncoderSpec
from simnet.encoders.weights import Checkpoint, read_checkpoint
from simnet.model_files import EncoderRecord
from simnet.models.attention import Reply, StackedAttention
from simnet.models.attention_config import AttentionConfig, QuestionTextConfig
from simnet.models.weights import weights_of, with_weights
from simnet.runtime import Precision

if TYPE_CHECKING:
    from simnet.encoders.loading import Encoder
    from simnet.encoders.streaming import Source

KIND = "stacked-attention"
NO_ENCODER = EncoderRecord(None, None, 1)
"""That of a blind model."""

_IMAGES_IN_A_BATCH = 16

Features = Float[np.ndarray, "images regions width"]


@dataclass(frozen=True)
class Description:
    """What model.json holds."""

    model: AttentionConfig
    text: QuestionTextConfig
    encoder: EncoderRecord
    answers: tuple[str, ...]
    vocabulary: Vocabulary

    @classmethod
    def read(cls, folder: Path) -> "Description":
        document = model_files.read_description(folder, KIND)
        model = model_files.read_record(folder, document, "model", AttentionConfig)
        text = model_files.read_record(folder, document, "text", QuestionTextConfig)
        encoder = model_files.read_record(folder, document, "encoder", EncoderRecord)
        answers, words = _strings(document.get("answers")), _strings(document.get("vocabulary"))
        known = [(spec.name, spec.region_width) for spec in ENCODERS.values()]
        is_whole = {
            "encoder": model.blind or (encoder.name, encoder.width) in known,
            "answers": bool(answers),
            "vocabulary": words[: len(SPECIAL_WORDS)] == SPECIAL_WORDS,
        }
        for key in (key for key, whole in is_whole.items() if not whole):
            raise InputError(f'{folder / model_files.DESCRIPTION_FILE} is damaged, in "{key}".')
        return cls(model, text, encoder, answers, Vocabulary(words))

    @property
    def encoder_spec(self) -> EncoderSpec:
        return next(spec for spec in ENCODERS.values() if spec.name == self.encoder.name)

    def write(self, folder: Path, network: StackedAttention) -> None:
        document = asdict(self) | {"vocabulary": self.vocabulary.words}
        model_files.write_model(folder, KIND, document, weights_of(network))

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

    description: Description
    network: StackedAttention
    encoder_weights: Path | None = None
    precision: Precision = "float32"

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
        folder = Path(folder).expanduser()
        description, weights = Description.read(folder), model_files.read_weights(folder)
        empty = jax.eval_shape(lambda: description.new_network(0, settled))
        check_shapes(folder / model_files.WEIGHTS_FILE, weights, weights_of(empty))
        return cls(description, with_weights(empty, weights), local, settled)

    def ask(self, image: "Source", question: str) -> Answer:
        """`image` is a path, a Pillow image or an array."""
        description = self.description
        if not (tokens := description.text.tokenize(question)):
            raise InputError("The question has no words. Ask as in 'What is on the table?'.")
        if unknown := [word for word in tokens if word not in description.vocabulary]:
            warn(f"the model doesn't know {', '.join(map(repr, dict.fromkeys(unknown)))}")
        words = description.table([question], [0]).words
        features = self._regions(image)
        reply = _reply(self.network, features, words, room_for(words))
        chances = np.asarray(jax.nn.softmax(reply.logits[0, 0]))
        order = np.argsort(-chances, kind="stable")
        attention = np.reshape(reply.attention, (description.model.hops, features.shape[1]))
        return Answer({description.answers[n]: float(chances[n]) for n in order}, attention)

    def answer_all(self, table: QuestionTable, features: Features) -> list[str]:
        """The likeliest answer to each of the table's questions."""
        batches = table.batches(_IMAGES_IN_A_BATCH, np.random.default_rng(0))
        room, network = room_for(batches["words"]), jax.device_put(self.network)
        best = np.empty(table.questions.max() + 1, int)
        for step, places in enumerate(batches["questions"]):
            reply = _reply(network, features[batches["images"][step]], batches["words"][step], room)
            real = places != NO_ITEM
            best[places[real]] = np.asarray(reply.logits).argmax(axis=-1)[real]
        return [self.description.answers[number] for number in best]

    def checkpoint(self) -> Checkpoint:
        """The encoder's weights, which must be those of training."""
        own = self.description.encoder
        checkpoint = read_checkpoint(self.description.encoder_spec.name, self.encoder_weights)
        if own.weights not in (None, checkpoint.fingerprint):
            raise InputError(
                f"The model was trained on {own}, but {checkpoint.path} holds the weights "
                f"{checkpoint.fingerprint}. Name the model's own with --encoder-weights."
            )
        return checkpoint

    @cached_property
    def _encoder(self) -> "Encoder":
        from simnet.encoders.loading import Encoder
        from simnet.encoders.networks import build_network

        checkpoint = self.checkpoint()
        return Encoder(build_network(checkpoint), checkpoint.fingerprint, self.precision)

    def _regions(self, image: "Source") -> Features:
        if self.description.model.blind:
            return np.zeros((1, 1, 1), np.float32)
        pixels = load_image(image, self.description.encoder_spec.region_image_size)
        return self._encoder.encode_regions(pixels[None])


@partial(jax.jit, static_argnames="room")
def _reply(
    network: StackedAttention,
    features: Float[Array, "images regions width"],
    words: Int[Array, "images questions steps"],
    room: Capacity,
) -> Reply:
    return network(features, words, room)


def _strings(value: Any) -> tuple[str, ...]:
    is_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return tuple(value) if is_list else ()
