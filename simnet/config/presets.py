"""Named sets of settings. A command takes those that it has."""

from typing import Any, Literal

PresetName = Literal["paper", "show-and-tell", "merge-tutorial", "similarity", "best"]

_UNCUT = 64  # words; no caption of Flickr8k, and hardly one of COCO, is longer
_GUIDED = {"beam_size": 20, "length_penalty": 0.0, "word_bonus": 0.4}

PRESETS: dict[PresetName, dict[str, Any]] = {
    # Liu, Zhou and Shi, 2018. Its settings are the defaults.
    "paper": {},
    # Vinyals et al., 2015.
    "show-and-tell": {
        "encoder": "inception-v3",
        "from_scratch": True,
        "max_length": _UNCUT,
        "dropout": 0.3,
        "feature_dropout": 0.0,
        "optimizer": "sgd",
        "schedule": "constant",
        "learning_rate": 2.0,
        "clip_norm": 5.0,
        "beam_size": 20,
    },
    # The merge model of Tanti, Gatt and Camilleri, 2018, as it is often taught.
    "merge-tutorial": {
        "encoder": "inception-v3",
        "from_scratch": True,
        "max_length": _UNCUT,
        "min_count": 10,
        "drop_unknown": True,
        "layers": "ST+MO",
        "hidden_size": 256,
        "embedding_size": 200,
        "freeze_embedding": True,
        "conditioning": "merge",
        "join": "add",
        "image_activation": "relu",
        "dropout": 0.0,
        "feature_dropout": 0.5,
        "input_dropout": 0.5,
        "schedule": "constant",
        "learning_rate": 1e-3,
        "beam_size": 1,
    },
    # The paper's decoder, advised by similar training images. See docs/similarity.md.
    "similarity": {"encoder": "resnet50", "from_scratch": True, "memory": "learned", **_GUIDED},
    # The shipped model's recipe.
    "best": {
        "encoder": "siglip",
        "from_scratch": True,
        "hidden_size": 384,
        "conditioning": "pre-inject+par-inject+merge",
        "join": "add",
        "tie_weights": True,
        "input_dropout": 0.3,
        "learning_rate": 3e-3,
        "memory": "distilled",
        **_GUIDED,
        "word_bonus": 0.6,
    },
}
