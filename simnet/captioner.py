"""A finished model, ready to caption pictures."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal, overload

import jax
import numpy as np
from jaxtyping import Float
from PIL import Image

from data_tools.errors import InputError
from data_tools.features.regions import ImageFeatures
from simnet import runtime
from simnet.config.decoding import Decoding
from simnet.config.files import SHIPPED
from simnet.decoding.generator import Caption, CaptionGenerator
from simnet.encoders.catalog import EncoderSpec
from simnet.encoders.features import cache_folder
from simnet.encoders.loading import Encoder, full_batch_size
from simnet.encoders.remembering import RememberingEncoder
from simnet.encoders.streaming import Source, encode_each, is_one_picture
from simnet.encoders.weights import Checkpoint
from simnet.parts.model import Model
from simnet.parts.roles import Checker
from simnet.saved.features import checked_images, checkpoint_for
from simnet.saved.models import read_ensemble

_BATCHES_AT_A_TIME = 4  # of the encoder: a few seconds on a CPU, so results come steadily
_DEFAULT = Decoding()


class Captioner:
    """One model, or an ensemble. `load` makes it."""

    def __init__(
        self,
        members: Sequence[Model],
        encoder_weights: Path | None,
        precision: runtime.Precision,
        fast: bool = False,
        cache: bool = False,
    ) -> None:
        self._members, self._encoder_weights, self._precision = members, encoder_weights, precision
        self._generator = CaptionGenerator.of(members, precision)
        self._fast, self._cache, self._is_warm = fast, cache, False

    @classmethod
    def load(
        cls,
        folder: Path | str = SHIPPED,
        *more_folders: Path | str,
        encoder_weights: Path | str | None = None,
        precision: Literal["auto", "float32", "bfloat16"] = "auto",
        fast: bool = False,
        cache: bool = False,
    ) -> "Captioner":
        """Open what `finetune` wrote, the shipped model, or `OWNER/NAME[@REVISION]` on the hub.

        Several models average their probabilities. `fast` encodes pictures approximately. With
        `cache`, their features are kept in SimNet's cache, and none is encoded twice.
        """
        members = read_ensemble([Path(each) for each in (folder, *more_folders)])
        weights = None if encoder_weights is None else Path(encoder_weights)
        return cls(members, weights, runtime.start(runtime.RuntimeConfig(precision)), fast, cache)

    @overload
    def caption(self, images: Path | str | Image.Image, decoding: Decoding = ...) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def caption(self, images: Sequence[Source], decoding: Decoding = ...) -> list[str]: ...
    @overload
    def caption(self, images: np.ndarray, decoding: Decoding = ...) -> str | list[str]: ...
    def caption(
        self, images: Source | Sequence[Source], decoding: Decoding = _DEFAULT
    ) -> str | list[str]:
        """The best caption of one path, PIL image or array, or of each in a list."""
        is_one = is_one_picture(images)
        texts = []
        for outcome in self.stream([images] if is_one else list(images), decoding):  # type: ignore[list-item,arg-type]
            if isinstance(outcome, InputError):
                raise outcome
            texts.append(outcome[0].text)
        return texts[0] if is_one else texts

    def stream(
        self, images: Sequence[Source], decoding: Decoding = _DEFAULT, *, attention: bool = False
    ) -> Iterator[list[Caption] | InputError]:
        """Yield each image's `n_best` captions in order, or the error that says why it has none.

        With `attention`, the best caption tells where the model looked for each word.
        """
        for outcome in self.stream_with_features(images, decoding, attention=attention):
            yield outcome if isinstance(outcome, InputError) else outcome[0]

    def stream_with_features(
        self, images: Sequence[Source], decoding: Decoding = _DEFAULT, *, attention: bool = False
    ) -> Iterator[tuple[list[Caption], Float[np.ndarray, " width"]] | InputError]:
        """As `stream`, but each image's captions come with its vector from the first encoder."""
        if attention:
            self.attended_encoder()
        done, seen, size = 0, 0, _BATCHES_AT_A_TIME * full_batch_size()
        if self._fast:  # a conversion to ONNX must have JAX to itself
            self.load_encoders()
        with ThreadPoolExecutor(1) as pool:
            if len(images) and not self._is_warm:  # the search compiles while the encoder loads
                pool.submit(self._warm_up, min(len(images), size), decoding)
            views = list(dict.fromkeys(view for own in self._views for view in own))
            encoded = zip(*(encode_each(each, images, grid=n) for each, n in views), strict=True)
            group = list(islice(encoded, size))
        while group:
            errors = [
                next((e for e in image if isinstance(e, InputError)), None) for image in group
            ]
            readable = [image for image, error in zip(group, errors, strict=True) if not error]
            captions: Iterator[list[Caption]] = iter(())
            if readable:
                stacked = jax.tree.map(lambda *rows: np.stack(rows), *readable)
                found = dict(zip(views, stacked, strict=True))
                features = [
                    ImageFeatures(found[own[0]].vectors, member.regions and found[own[-1]].regions)
                    for member, own in zip(self._members, self._views, strict=True)
                ]
                places = (seen + n for n, error in enumerate(errors) if not error)
                options: Any = {"first_image": done, "attention": attention}
                sources = [images[place] for place in places]
                captions = iter(
                    self._generator.generate(features, decoding, sources=sources, **options)
                )
            described = zip(captions, (first.vectors for first, *_ in readable), strict=True)
            yield from (error or next(described) for error in errors)
            done, seen = done + len(readable), seen + len(group)
            group = list(islice(encoded, size))

    def caption_features(
        self,
        features: Float[np.ndarray, "images width"],
        decoding: Decoding = _DEFAULT,
        *,
        regions: Float[np.ndarray, "images regions region_width"] | None = None,
    ) -> list[list[Caption]]:
        """Each row's `n_best` captions, from features that the model's encoder made earlier.

        A model that attends to regions needs those too.
        """
        images = [checked_images(member, features, regions) for member in self._members]
        return self._generator.generate(images, decoding) if len(features) else []

    def load_encoders(self) -> None:
        """Do now what the first picture would otherwise wait for."""
        self._views  # noqa: B018

    @property
    def has_keywords(self) -> bool:
        """Whether its captions come with `keywords`."""
        return bool(self._members[0].playing(Checker))

    def attended_encoder(self) -> EncoderSpec:
        """The one whose regions `attention` is over."""
        for number, member in enumerate(self._members):
            if member.shows_attention:
                return self._views[number][-1][0].spec
        raise InputError(
            f"The model in {self._members[0].folder} has no layer that attends to regions alone, "
            "so there is no attention to draw. A model with --layers ST+AT or 3TF does."
        )

    def _warm_up(self, count: int, decoding: Decoding) -> None:
        blank = [
            ImageFeatures(
                np.ones((count, each.encoder.width), np.float32),
                each.regions and np.ones((count, *astuple(each.regions)), np.float32),
            )
            for each in self._members
        ]
        self._generator.compile(blank, decoding)
        self._is_warm = True

    def _load(self, checkpoint: Checkpoint) -> Encoder:
        encoder = checkpoint.load(self._precision, self._fast)
        if not self._cache:
            return encoder
        folder = cache_folder("pictures", checkpoint, self._precision, self._fast)
        return RememberingEncoder(encoder, folder)

    @cached_property
    def _views(self) -> list[list[tuple[Encoder, int]]]:
        """Each member's encoders and grids. Those with the same stock encoder share its work."""

        def key(model: Model) -> object:
            size = model.grid if model.shape.is_pretrained else 0
            return model.folder if model.encoder_weights else (model.encoder, size)

        loaded: dict[object, Encoder] = {}
        finest: dict[object, int] = {}
        for member in self._members:
            for model, weights in zip(
                member.by_encoder, (self._encoder_weights, None), strict=False
            ):
                if key(model) not in loaded:
                    loaded[key(model)] = self._load(checkpoint_for(model, weights))
                finest[key(model)] = max(finest.get(key(model), 0), model.grid)
        return [
            [(loaded[key(model)], model.grid or finest[key(model)]) for model in member.by_encoder]
            for member in self._members
        ]
