"""Every migration of a stored file. Each runs once, when the file is read, and changes no file.

No other module knows what an earlier format looked like.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from data_tools.io.tensor_files import Tensors
from data_tools.text.vocabulary import UNKNOWN
from simnet.encoders.catalog import TRAINED
from simnet.encoders.vit_configs import FIRST_FRAMING, is_vit_name

Document = dict[str, Any]

RENAMED_SETTINGS = {"memory": "index"}
_RENAMED_PARTS = {"memory": "index", "bridge": "text-projection"}
_RENAMED_ARRAYS = {
    "rivals": "synonyms",
    "phrases.worth": "phrases.weight",
    "landmarks": "prototypes",
    "bias": "phrases_bias",
}
_RETIRED_PRESETS = ("best", "everyday", "similarity")
_OBJECTIVE_OF_VERSION_1 = {
    "pretrain": {"objective": "paper"},
    "ablate": {"pretrain_objective": "paper"},
}
_KERNEL_OF_VERSION_1 = 2.0, 1.2


def settings(stored: Document) -> Document:
    """The settings of a run, an ablation or a config file, under today's names."""
    found = {RENAMED_SETTINGS.get(name, name): value for name, value in stored.items()}
    if isinstance(vary := found.get("vary"), list | str):
        found["vary"] = list(map(_varied_setting, [vary] if isinstance(vary, str) else vary))
    return found


def config_file(stored: Document) -> Document:
    """A run's config.toml spells out every setting, and so needs no preset."""
    is_whole = {"hidden_size", "optimizer", "clip_norm", "save_minutes"} <= stored.keys()
    return settings(without_retired_preset(stored) if is_whole else stored)


def without_retired_preset(stored: Document) -> Document:
    is_retired = stored.get("preset") in _RETIRED_PRESETS
    return {name: v for name, v in stored.items() if not (is_retired and name == "preset")}


def row_labels(rows: Iterable[str]) -> dict[str, str]:
    """The earlier names of settings that a begun ablation keeps in its rows and their folders."""
    text = " ".join(rows)
    return {new: old for old, new in RENAMED_SETTINGS.items() if f"{old}=" in text}


def _varied_setting(request: Any) -> Any:
    if not isinstance(request, str):
        return request
    name, equals, values = request.partition("=")
    return RENAMED_SETTINGS.get(name.strip(" -"), name) + equals + values


def run(record: Document) -> Document:
    """run.json or ablation.json. The run keeps its captions, splits and tokens."""
    if record["format_version"] >= 3:
        return record
    own = settings(record["settings"])
    implied: Document = {"keep_copies": True}
    if record["format_version"] == 1:
        implied |= {"literal": True, "tokenizer_version": 1}
        implied |= _OBJECTIVE_OF_VERSION_1.get(record["command"], {})
    if own.get("adapt"):
        implied["left_open"] = ["index", "guidance", "consensus"]
    # It doesn't say which flags were typed, and keeps no copy of the model that it began from.
    subfolders = ["adapted"] if own.get("adapt") else []
    return record | {"settings": implied | own, "given": None, "subfolders": subfolders}


def model(document: Document, arrays: Tensors) -> tuple[Document, Tensors]:
    """Before version 3, a model's parts were known only by their arrays' names."""
    if document["format_version"] >= 3:
        return document, arrays
    document = document | {"text": {"tokenizer_version": 1} | document["text"]}
    if document["kind"] not in ("pretrained", "captioner"):
        return document, arrays

    encoder = document["encoder"]
    if encoder["weights"] == TRAINED and is_vit_name(encoder["name"]):
        # No fingerprint shows how it framed its pictures.
        document["encoder"] = encoder | {"name": encoder["name"] + FIRST_FRAMING}

    by_part: dict[str, Tensors] = {}
    for name, array in arrays.items():
        part, _, rest = name.partition(".")
        by_part.setdefault(_RENAMED_PARTS.get(part, part), {})[rest] = array
    parts: Document = {}
    for name, upgrade_part in _PARTS.items():
        if name in by_part:
            by_part[name] = {_RENAMED_ARRAYS.get(n, n): a for n, a in by_part[name].items()}
            parts[name] = upgrade_part(document, by_part[name])
    for own in by_part.values():
        if "prototypes" in own:  # any of them may be a single vector
            own["members"] = np.ones(len(own["prototypes"]), np.int32)

    if document["kind"] == "pretrained":  # only an embedding recorded its preset
        document.setdefault("preset", "paper")
    recipe = document.keys() & {"objective", "selection_metric", "preset"}
    document |= {
        "parts": parts,
        "reads": "index" if document.get("topics") else None,
        "regions": document.get("regions"),
        "recipe": {name: document[name] for name in sorted(recipe)},
        "finished": True,
        "dangling": [],
    }
    return document, {f"{p}.{n}": a for p, own in by_part.items() for n, a in own.items()}


def _index(document: Document, arrays: Tensors) -> Document:
    arrays.setdefault("synonyms", np.full((1, 1), UNKNOWN, np.int32))
    if "projection" in arrays:  # version 1 gave neighbours by cos equal weights, and no kernel
        arrays.setdefault("kernel", np.array(_KERNEL_OF_VERSION_1, np.float32))
    config = {name: document["text"][name] for name in ("tokens", "tokenizer_version")}
    kind = "index" if "keys" in arrays else "distilled index"
    return {"kind": kind, "config": config | {"vocabulary": document["vocabulary"]}}


def _confidence(document: Document, arrays: Tensors) -> Document:
    evidence = ["index"] if len(arrays["weights"]) == 4 else []
    return {"kind": "confidence", "config": {"evidence": evidence}}


_PARTS = {
    "text-projection": lambda document, arrays: {"kind": "text projection", "config": {}},
    "index": _index,
    "head": lambda document, arrays: {"kind": "head", "config": document["head"]},
    "confidence": _confidence,
}
