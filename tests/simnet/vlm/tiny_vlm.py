"""A random model of SmolVLM's architecture, and pictures whose captions it learns in seconds."""

import json

import ml_dtypes
import numpy as np
from flax import nnx
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from simnet.encoders.vit import VisionTower
from simnet.models.vlm.base_model import BaseModel

CAPTIONS = {
    "red": ("A red Fläche.", "A red Fläche, and no <image>!"),
    "green": ("A green field.", "A green field, with no dog."),
    "blue": ("A blue sky.", "A blue sky, with no bird."),
}
SPECIAL = [
    *("<|im_start|>", "<global-img>", "<fake_token_around_image>"),
    *("<image>", "<end_of_utterance>"),
]
RECIPE = {"grid": 2, "epochs": 12, "batch_size": 4, "learning_rate": 0.02, "prompt": "Say."}
WORDS = ("A", "red", "green", "blue", "field", "sky", "with", "no", "dog", "bird")
TEMPLATE = "<|im_start|>User:<image>{{ messages[0].content[1].text }}<end_of_utterance>\nAssistant:"


def save_tiny_vlm(folder, tied=False):
    folder.mkdir(exist_ok=True)
    tokenizer = _tokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = {"num_hidden_layers": 2, "intermediate_size": 48, "num_attention_heads": 4}
    text = {"model_type": "llama", "hidden_size": 32, "num_key_value_heads": 2, "rope_theta": 100}
    text |= {"vocab_size": tokenizer.get_vocab_size() + 3, "tie_word_embeddings": tied}
    end = tokenizer.token_to_id(SPECIAL[-1])
    files = {
        "config.json": {
            "model_type": "idefics3",
            "scale_factor": 2,
            "image_token_id": tokenizer.token_to_id("<image>"),
            "pad_token_id": end,
            "tie_word_embeddings": tied,
            "text_config": sizes | text | {"pad_token_id": end},
            "vision_config": sizes | {"hidden_size": 16, "image_size": 32, "patch_size": 4},
        },
        "preprocessor_config.json": {
            "image_processor_type": "Idefics3ImageProcessor",
            "size": {"longest_edge": 128},
            "max_image_size": {"longest_edge": 32},
        },
        "processor_config.json": {"image_seq_len": 16, "processor_class": "Idefics3Processor"},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
        "chat_template.json": {"chat_template": TEMPLATE},
    }
    for name, document in files.items():
        (folder / name).write_text(json.dumps(document))

    base = BaseModel.find(str(folder))
    shapes = {f"{name}.weight": shape for name, shape in base.shapes.items()}
    for path, node in nnx.iter_graph(VisionTower(base.tower)):
        if isinstance(node, nnx.Variable):
            shape = (16, 3, 4, 4) if len(node.shape) == 4 else node.shape
            shapes[".".join(["model", *map(str, path)])] = shape
    random, tensors = np.random.default_rng(0), {}
    for name, shape in sorted(shapes.items()):
        scale = 0.6 if "lm_head" in name or "embed_tokens" in name else 0.15
        tensor = random.normal(0, scale, shape) + name.endswith(
            ("norm.weight", "1.weight", "2.weight")
        ) * ("norm" in name)
        tensors[name] = tensor.astype(ml_dtypes.bfloat16)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_colours(folder, images=36):
    """Pictures of several shapes, each of one colour with noise. Half are for training."""
    (folder / "images").mkdir(parents=True)
    random, rows = np.random.default_rng(0), []
    for number in range(images):
        pixels = random.integers(0, 60, (20 + number % 5 * 7, 35, 3), np.uint8)
        pixels[:, :, number % 3] += 180
        Image.fromarray(pixels).save(folder / "images" / f"{number:02}.png")
        split = ("train", "train", "val", "test")[4 * number // images]
        captions = list(CAPTIONS.values())[number % 3]
        rows.append({"image": f"{number:02}.png", "split": split, "captions": captions})
    (folder / "captions.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return folder


def _tokenizer():
    """Bytes, and a token for each of `WORDS` after a space."""
    merges = [(f"Ġ{word[:n]}", word[n]) for word in WORDS for n in range(len(word))]
    merges = list(dict.fromkeys(merges))
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer
