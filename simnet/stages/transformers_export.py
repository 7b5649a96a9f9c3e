"""A vision-language model, with its adapters merged in, as a folder that `transformers` loads."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from safetensors.numpy import load_file, save

from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.io.storage import atomic_write, write_json
from data_tools.io.tensor_files import Tensors
from data_tools.io.text_files import read_json
from simnet.config.decoding import Decoding
from simnet.encoders.catalog import EncoderSpec
from simnet.encoders.processors import (
    IMAGE_PROCESSOR_FILE,
    PROCESSOR_FILE,
    ScaleAndSquash,
    processor_file,
)
from simnet.encoders.vit import VisionTower
from simnet.encoders.vit_configs import CONFIG_FILE
from simnet.encoders.weights import HUB_FILE
from simnet.models.vlm.base_model import TOKENIZER_FILE, BaseModel
from simnet.models.vlm.decoder import VisionLanguageDecoder
from simnet.parts.model import Model

_GENERATION_FILE, _TOKENIZER_SETTINGS = "generation_config.json", "tokenizer_config.json"
_TEMPLATE_FILES = "chat_template.json", "chat_template.jinja"
_POSITIONS = "model.vision_model.embeddings.position_embedding.weight"
FILES = (
    *(CONFIG_FILE, HUB_FILE, _GENERATION_FILE, IMAGE_PROCESSOR_FILE, PROCESSOR_FILE),
    *(TOKENIZER_FILE, _TOKENIZER_SETTINGS, *_TEMPLATE_FILES),
)

_USAGE = """from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

processor = AutoProcessor.from_pretrained("OWNER/NAME")
model = AutoModelForImageTextToText.from_pretrained("OWNER/NAME")
question = [{{"type": "image"}}, {{"type": "text", "text": {prompt!r}}}]
chat = processor.apply_chat_template(
    [{{"role": "user", "content": question}}], add_generation_prompt=True
)
inputs = processor(text=chat, images=Image.open("photo.jpg"), return_tensors="pt")
ids = model.generate(**inputs)[0, inputs["input_ids"].shape[1] :]
print(processor.decode(ids, skip_special_tokens=True).strip())"""


def write_for_transformers(model: Model, out: Path) -> str:
    """Returns a program that captions a photograph with the folder."""
    if not model.shape.is_pretrained:
        raise InputError(
            f"--format transformers is for a vision-language model, and the decoder in "
            f"{model.folder} is {model.shape.decoder}. Leave the flag out."
        )
    decoder = model.decoder("float32")
    assert isinstance(decoder, VisionLanguageDecoder)
    if helping := [n for n, p in model.parts.items() if p in model.search_helpers(model.search)]:
        warn(
            f"transformers can't run the model's {' and '.join(helping)}, so the copy writes the "
            "captions of `simnet caption --plain`"
        )
    base = decoder.tokenizer.base
    tower = base.tower.at_grid(model.grid)
    for name, document in _settings(model, base, tower).items():
        write_json(out / name, document)
    for name, source in ((TOKENIZER_FILE, base.file(TOKENIZER_FILE)), _chat_template(base)):
        with atomic_write(out / name) as file:
            file.write(source.read_bytes())
    with atomic_write(out / HUB_FILE) as file:
        file.write(save(_merged(decoder, base, tower), {"format": "pt"}))
    return _USAGE.format(prompt=model.shape.prompt)


def _chat_template(base: BaseModel) -> tuple[str, Path]:
    """`transformers` 4 saved it under the first name, and 5 saves it under the second."""
    with suppress(InputError):
        return _TEMPLATE_FILES[0], base.file(_TEMPLATE_FILES[0])
    return _TEMPLATE_FILES[1], base.file(_TEMPLATE_FILES[1])


def _merged(decoder: VisionLanguageDecoder, base: BaseModel, tower: EncoderSpec) -> Tensors:
    """In float32, since bfloat16 would round most of the adapters' changes away."""
    tensors = {name: each.astype("f4") for name, each in load_file(base.file(HUB_FILE)).items()}
    for name, change in decoder.changes().items():
        tensors[f"{name}.weight"] += change
    if tower != base.tower:
        embeddings = VisionTower(tower).vision_model["embeddings"]
        side = tower.region_grid * tower.patches_in_region
        tensors[_POSITIONS] = np.array(embeddings.at_side(jnp.asarray(tensors[_POSITIONS]), side))
    return tensors


def _settings(model: Model, base: BaseModel, tower: EncoderSpec) -> dict[str, Any]:
    config = _shareable(read_json(base.file(CONFIG_FILE))) | {"dtype": "float32"}
    config["vision_config"]["image_size"] = tower.image_size

    stored = read_json(processor_file(base.folder))
    pictures = stored.get("image_processor", stored) | {
        "do_image_splitting": False,
        "do_resize": isinstance(tower.framing, ScaleAndSquash),
        "max_image_size": {"longest_edge": tower.image_size},
    }
    search = Decoding(plain=bool(model.search_helpers(model.search))).search(model.search)
    if search.word_bonus:
        warn("transformers has no --word-bonus, so the copy searches without it")
    generation = {
        "eos_token_id": model.tokenizer.end,
        "pad_token_id": model.tokenizer.end,
        "max_new_tokens": model.tokenizer.max_length,
        "suppress_tokens": list(model.tokenizer.special.never_written),
        "begin_suppress_tokens": [model.tokenizer.end],
    }
    if search.beam_size > 1:
        generation |= {"num_beams": search.beam_size, "length_penalty": search.length_penalty}
    return {
        CONFIG_FILE: config,
        _GENERATION_FILE: generation,
        IMAGE_PROCESSOR_FILE: pictures,
        PROCESSOR_FILE: {"image_seq_len": model.grid**2},
        _TOKENIZER_SETTINGS: _shareable(read_json(base.file(_TOKENIZER_SETTINGS))),
    }


def _shareable(settings: Any) -> Any:
    """Without paths, the names of any code, and what this folder has anew."""
    if not isinstance(settings, dict):
        return settings
    dropped = {"_name_or_path", "name_or_path", "auto_map", "torch_dtype", "dtype"}
    return {key: _shareable(value) for key, value in settings.items() if key not in dropped}
