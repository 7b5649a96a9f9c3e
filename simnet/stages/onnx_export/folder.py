"""The exported folder, which is tried on a few pictures before it replaces anything."""

import math
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from data_tools.errors import InputError
from data_tools.extras import import_extra
from data_tools.features.regions import ImageFeatures
from data_tools.io.images import load_image
from data_tools.io.progress import say
from data_tools.io.storage import check_output, write_json, write_output
from data_tools.text.vocabulary import SPECIAL_WORDS
from simnet.config.decoding import Decoding
from simnet.decoding.generator import CaptionGenerator
from simnet.encoders.catalog import EncoderSpec
from simnet.encoders.networks import build_network
from simnet.encoders.onnx.converting import FLOAT_BITS, sample_pictures, write_encoder
from simnet.encoders.onnx.quantising import SAFE_BITS
from simnet.encoders.weights import Checkpoint
from simnet.models.tokenizers import WordTokenizer
from simnet.parts.model import Model
from simnet.stages.onnx_export.search_graph import check_traceable, write_search

SCRIPT, _SETTINGS, _ENCODER, _SEARCH = (
    "caption.py",
    "settings.json",
    "encoder.onnx",
    "captioner.onnx",
)
FILES = (SCRIPT, _SETTINGS, _ENCODER, f"{_ENCODER}.data", _SEARCH, f"{_SEARCH}.data")
USAGE = "pip install onnxruntime numpy pillow\npython caption.py photo.jpg"
INTERFACE = """A program in another language takes the three steps of `caption.py`:

1. Turn the picture upright, and resize it to a square of `size` with the `filter` in `settings.json`. If `shorter_side` is set, scale the picture to that and cut the square from its centre.
2. Give `encoder.onnx` the RGB bytes as `pixels`, in the shape 1 x size x size x 3. Give its outputs to `captioner.onnx` under the same names. That graph holds the decoder and the whole search. It returns `ids`, `log_probability`, `finished`, `confidence` and `is_familiar`.
3. Look the ids up in `words`, until the id `end`. Put the `separator` between two words, unless the first is in `joins_right` or the second in `joins_left`. `articles` says whether a word takes "a" or "an"."""  # noqa: E501

# Pictures that are not square, and parts of the sample photographs that fill them.
_SHAPE, _BOXES = (320, 240), [(0, 0, 1, 1), (0.3, 0.2, 1, 0.9)]


def check_exportable(model: Model, out: Path) -> None:
    import_extra("jax2onnx")
    check_traceable(model)
    check_output(out / SCRIPT, "The script")


def write_for_onnx(model: Model, checkpoint: Checkpoint, fast: bool, out: Path) -> None:
    """With `fast`, the weights have the bits that are safe on every processor."""
    bits = SAFE_BITS if fast else FLOAT_BITS
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", out) as name:
        say("Converting the encoder and the search to ONNX")
        folder, spec = Path(name), replace(checkpoint.spec, fast=fast)
        write_search(model, folder / _SEARCH)
        network = build_network(replace(checkpoint, spec=spec))
        write_encoder(network, model.grid, bits, folder / _ENCODER)
        spelling = _spelling(cast(WordTokenizer, model.tokenizer))
        write_json(folder / _SETTINGS, {"format_version": 1, **_framing(spec), **spelling})
        _check_captions(model, spec, folder)
        for file in FILES[1:]:
            (out / file).unlink(missing_ok=True)
            if (folder / file).exists():  # a tiny graph holds its own weights
                shutil.move(folder / file, out)
    with write_output(out / SCRIPT, "The script") as script:
        script.write(Path(__file__).with_name(SCRIPT).read_bytes())


def _framing(spec: EncoderSpec) -> dict[str, Any]:
    side, resample = spec.framing.shorter_side, Image.Resampling(spec.framing.resample)
    return {"size": spec.image_size, "shorter_side": side, "filter": resample.name}


def _spelling(tokenizer: WordTokenizer) -> dict[str, Any]:
    """SimNet's rules as tables, which are found by asking it to write each token."""
    write, tokens = tokenizer.text.detokenize, tokenizer.vocabulary.words[len(SPECIAL_WORDS) :]
    separator = " " if tokenizer.text.tokens == "word" else ""
    words = {token: write([token]) or " " for token in tokens}
    marks = [token for token in tokens if separator and not token.isalpha()]
    left = [t for t in marks if any(" " not in write([word, t]) for word in ("do", "9"))]
    articles = {}
    for word in words.values():
        both = (tokenizer.as_sentence(f"x {a} {word}", False, "").split()[1] for a in ("a", "an"))
        if len(chosen := set(both)) == 1:
            articles[word] = chosen.pop()
    return {
        "end": tokenizer.end,
        "words": [*SPECIAL_WORDS, *words.values()],
        "separator": separator,
        "joins_left": [words[token] for token in left],
        "joins_right": [words[token] for token in marks if " " not in write([token, "9"])],
        "articles": articles,
    }


def _check_captions(model: Model, spec: EncoderSpec, folder: Path) -> None:
    """The encoder has had its own check, so both searches get its features."""
    from simnet.stages.onnx_export.caption import Captioner  # it imports ONNX Runtime

    script, generator, differences = Captioner(folder), CaptionGenerator.of([model], "float32"), []
    for pixels in sample_pictures(max(_SHAPE), _BOXES):
        Image.fromarray(pixels).resize(_SHAPE).save(path := folder / "sample.png")
        square = script.pixels(path)
        features = script.encode(square)
        found, confidence, _ = script.caption(features)
        ((own,),) = generator.generate([ImageFeatures(**features)], Decoding())
        if not (
            np.array_equal(square, load_image(path, spec.image_size, spec.framing))
            and found == own.sentence + ("" if own.finished else " [unfinished]")
            and math.isclose(confidence, own.confidence, abs_tol=0.01)
        ):
            differences.append(
                f'"{found}" ({confidence:.0%}) for "{own.sentence}" ({own.confidence:.0%})'
            )
    if len(differences) > 1:  # rounding may settle one close choice the other way
        raise InputError(
            f"The model in {model.folder} was not exported, since its ONNX graphs write other "
            f"captions than it does, such as {differences[0]}. Use --format simnet."
        )
