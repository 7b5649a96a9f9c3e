"""A finished model's README.md, as the Hugging Face hub shows it. It names no local path."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from data_tools.io.progress import warn
from data_tools.io.storage import atomic_write
from data_tools.quadruples.files import PSI_METRICS
from simnet.encoders.catalog import ENCODERS
from simnet.saved.models import read_description, read_model

CARD_FILE = "README.md"

_LIBRARY = 'library_name: "simnet"'
_KINDS = {  # the hub's task, what the model is, and how it is used
    "captioner": ("image-to-text", "an image captioner", "caption --model OWNER/NAME photo.jpg"),
    "pretrained": (
        "image-feature-extraction",
        "a pretrained start for a captioner",
        "finetune --init OWNER/NAME --data my-data",
    ),
    "stacked-attention": (
        "visual-question-answering",
        "a model that answers questions about images",
        "vqa evaluate --model OWNER/NAME --data my-data",
    ),
}
_CAPTIONS_WARNING = (
    "**This model holds its training captions**, and a vector for each training image. Anyone who "
    "has it can read the captions, so check their terms before you share it."
)


def write_card(folder: Path, run: Mapping[str, Any], recipe: Mapping[str, Any]) -> None:
    """`run` is the record of run.json, and `recipe` has the settings that are not the defaults."""
    path, about = folder / CARD_FILE, read_description(folder)
    if path.exists() and _LIBRARY.encode() not in path.read_bytes():
        return warn(f"{path} is not SimNet's, so it stays, and the model has no card")
    task, what, command = _KINDS[about["kind"]]
    encoder, settings, weights = about["encoder"]["name"], run["settings"], read_model(folder)[0]
    repo = ENCODERS[encoder].repo if encoder in ENCODERS else encoder
    sources = [Path(each).name for each in (settings["data"], *settings.get("text", ())) if each]
    scores = _scores(run["result"])

    front: dict[str, Any] = {"pipeline_tag": task, "tags": ["simnet", "jax"]}
    front |= {"base_model": repo} if repo and re.fullmatch(r"[\w.-]+/[\w.-]+", repo) else {}
    if scores:
        name = ", ".join(sources) or "scenes"
        result = {"task": {"type": task}, "dataset": {"name": name, "type": name, "split": "val"}}
        metrics = [{"type": metric, "value": value} for metric, value in scores.items()]
        front["model-index"] = [{"name": "SimNet", "results": [result | {"metrics": metrics}]}]
    facts = {
        "Data": ", ".join(map(_code, sources)) or "SimNet's drawn scenes, which are synthetic",
        "Encoder": _code(_last_part(repo or encoder)) if encoder else "None that SimNet knows",
        "Start": "Another model" if settings.get("init") else "No other model",
        "Vocabulary": f"{len(about['vocabulary']):,} tokens, which come from the training text",
    }
    shown = {n: "None" if v is None else _last_part(v) for n, v in recipe.items()}
    parts = [
        # JSON is YAML too, and keeps users' text as text.
        "\n".join(["---", _LIBRARY, *(f"{k}: {json.dumps(v)}" for k, v in front.items()), "---"]),
        f"# A SimNet model\n\nThis is {what}. With SimNet installed, use it like this:",
        f"```sh\nsimnet {command}\n```",
        *[_CAPTIONS_WARNING] * ("memory.captions.words" in weights),
        "\n".join(f"- {name}: {fact}." for name, fact in facts.items()),
        f"## Recipe\n\n`simnet {run['command']}` had these settings, and otherwise its defaults:",
        "\n".join(f"    {line}" for line in tomli_w.dumps(shown).splitlines()),
        "## Scores\n\nThese are x 100. They are from the validation split, which chose the epoch.",
        "\n".join(
            ["| Metric | Score |\n|---|---|", *(f"| {n} | {v} |" for n, v in scores.items())]
        ),
    ]
    with atomic_write(path) as file:
        file.write(("\n\n".join(filter(None, parts)) + "\n").encode(errors="replace"))


def _scores(result: Mapping[str, Any]) -> dict[str, float]:
    found = {name: result.get(name) for name in (*PSI_METRICS, "accuracy")}
    if "errors" in result and (error := result["errors"]["network"]["all"]) is not None:
        return {"Squared error in ψ": round(100 * error, 3)}
    return {name: round(100 * value, 1) for name, value in found.items() if value is not None}


def _last_part(value: Any) -> Any:
    """An encoder may be a folder."""
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _code(text: str) -> str:
    return "`{}`".format(re.sub(r"[`\s]", " ", text))
