"""A model's README.md, as the Hugging Face hub shows it. It names no local path."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from data_tools.io.progress import warn
from data_tools.io.storage import atomic_write
from data_tools.quadruples.files import PSI_METRICS
from simnet.config.model import is_pretrained
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.vit_configs import plain_name
from simnet.saved.model_files import read_description

CARD_FILE, TITLE = "README.md", "# A SimNet model"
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
_STARTS = {
    "pretrained": "The model that `simnet pretrain` made",
    "captioner": "A finished captioner",
    None: "Random weights",
}
_IN_A_RUN = (
    "This folder is a training run, and may hold your captions and paths. To share the model, "
    "write a copy without them with `simnet export`."
)


def write_card(folder: Path, run: Mapping[str, Any]) -> None:
    """For a run that has just finished. A README.md that is there stays."""
    path, text = folder / CARD_FILE, card_text(folder, run, run["result"], [_IN_A_RUN])
    if not path.exists():
        with atomic_write(path) as file:
            file.write(text)
    elif path.read_bytes() != text:
        warn(f"{path} is there already, so it stays, and the model has no card")


def card_text(
    folder: Path,
    run: Mapping[str, Any] | None,
    result: Mapping[str, Any],
    notes: Sequence[str],
    elsewhere: tuple[str, str] | None = None,
) -> bytes:
    """For the model in `folder`. `run` is the record of its run.json, if that is known.

    `elsewhere` has the library that a copy is for, and the program that uses it there.
    """
    about = read_description(folder)
    task, what, command = _KINDS[about["kind"]]
    encoder, scores = about["encoder"]["name"], _scores(result)
    repo = ENCODERS[encoder].repo if encoder in ENCODERS else encoder
    data = _data_names(run["settings"]) if run else []

    decoder = about.get("model", {}).get("decoder", "")
    base = decoder if is_pretrained(decoder) else None
    library, usage = "SimNet", f"```sh\nsimnet {command}\n```"
    if elsewhere:
        library, usage = elsewhere[0], textwrap.indent(elsewhere[1], "    ")

    front: dict[str, Any] = {"library_name": library.lower(), "pipeline_tag": task}
    front["tags"] = ["simnet", "jax"]
    if base_model := re.fullmatch(r"\w[\w.-]*/[\w.-]+", plain_name(base or repo or "")):
        front["base_model"] = base_model[0]
    if scores:
        name = ", ".join(data) or "scenes"
        dataset = {"name": name, "type": _as_id(name), "split": "val"}
        metrics = [{"type": _as_id(n), "name": n, "value": value} for n, value in scores.items()]
        results = [{"task": {"type": task}, "dataset": dataset, "metrics": metrics}]
        front["model-index"] = [{"name": "SimNet", "results": results}]

    facts = {"Encoder": _code(_last_part(repo or encoder)) if encoder else "None that SimNet knows"}
    if run:
        facts["Data"] = ", ".join(map(_code, data)) or "SimNet's drawn scenes, which are synthetic"
        start = about.get("recipe", {}).get("start")
        facts["Start"] = _STARTS[start] if start or not run["settings"].get("init") else "A model"
    if base:
        facts["Start"] = f"{_code(_last_part(base))}, with LoRA adapters and a trained connector"
    if "vocabulary" in about:
        facts["Vocabulary"] = f"{len(about['vocabulary']):,} tokens from the training text"
    paragraphs = [
        # JSON is YAML too, and keeps users' text as text.
        "\n".join(["---", *(f"{key}: {json.dumps(v)}" for key, v in front.items()), "---"]),
        f"{TITLE}\n\nThis is {what}. With {library} installed, use it like this:",
        usage,
        *notes,
        "\n".join(f"- {name}: {fact}." for name, fact in facts.items()),
        *(_recipe_section(run) if run and "recipe" in run else ()),
        *(_scores_section(scores) if scores else ()),
    ]
    return ("\n\n".join(paragraphs) + "\n").encode(errors="replace")


def _recipe_section(run: Mapping[str, Any]) -> list[str]:
    heading = f"## Recipe\n\n`simnet {run['command']}` had"
    if not run["recipe"]:
        return [f"{heading} its default settings."]
    shown = {n: "None" if v is None else _last_part(v) for n, v in run["recipe"].items()}
    lines = (f"    {line}" for line in tomli_w.dumps(shown).splitlines())
    return [f"{heading} these settings, and otherwise its defaults:", "\n".join(lines)]


def _scores_section(scores: Mapping[str, float]) -> list[str]:
    rows = (f"| {name} | {value} |" for name, value in scores.items())
    return [
        "## Scores\n\nThese are x 100. They are from the validation split, which chose the epoch.",
        "\n".join(["| Metric | Score |\n|---|---|", *rows]),
    ]


def _scores(result: Mapping[str, Any]) -> dict[str, float]:
    if (error := result.get("errors", {}).get("network", {}).get("all")) is not None:
        return {"Squared error in ψ": round(100 * error, 3)}
    found = {name: result.get(name) for name in (*PSI_METRICS, "accuracy")}
    return {name: round(100 * value, 1) for name, value in found.items() if value is not None}


def _data_names(settings: Mapping[str, Any]) -> list[str]:
    return [Path(each).name for each in (settings["data"], *settings.get("text", ())) if each]


def _as_id(name: str) -> str:
    """The hub wants an id here: plain letters and digits, with single hyphens between them."""
    return "-".join(re.findall(r"[A-Za-z0-9_]+", name))[:96].strip("-") or "custom"


def _last_part(value: Any) -> Any:
    """An encoder may be a folder."""
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _code(text: str) -> str:
    return "`{}`".format(re.sub(r"[`\s]", " ", text))
