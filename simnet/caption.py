"""`simnet caption`: captions for photographs, printed as they are made."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from data_tools.datasets.image_ids import images_with_ids
from data_tools.errors import InputError
from data_tools.io.progress import say, warn
from data_tools.io.storage import atomic_write, check_output, remove_partials
from data_tools.io.text_files import csv_line
from simnet.cli import as_json_text, parse, run_command, show, show_lines
from simnet.config.commands import CaptionConfig
from simnet.config.files import SHIPPED
from simnet.saved.recorded import recorded_weights

Record = dict[str, Any]


def main(arguments: Sequence[str]) -> None:
    flags = parse("caption", CaptionConfig, arguments)
    if not flags.paths:
        raise InputError("Name the photographs, or their folder.")
    if flags.json and flags.format != "json" and "format" in flags.given:
        raise InputError(f"--json and --format {flags.format} are two kinds of output. Choose one.")
    if flags.format == "coco" and flags.decoding.n_best > 1:
        warn("a COCO results file has one caption for each image, so --n-best only widens the beam")
    if flags.attention and flags.attention.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--attention {flags.attention} must name a page, such as attention.html.")
    if flags.attention:
        check_output(flags.attention, "--attention")
    if flags.overwrite and flags.format != "txt":
        raise InputError("--overwrite is for --format txt. Leave it out.")
    if flags.keywords and flags.format in ("coco", "txt"):
        raise InputError(f"--format {flags.format} has no room for --keywords. Try csv or json.")
    ids = images_with_ids(flags.paths, flags.images)
    images = list(ids)
    if flags.format == "txt" and not (images := _without_captions(images, flags.overwrite)):
        return
    models = flags.model or (SHIPPED,)
    from simnet.captioner import Captioner  # JAX takes seconds, which --help must not

    captioner = Captioner.load(
        *models,
        encoder_weights=flags.encoder_weights or recorded_weights(models[0]),
        precision=flags.runtime.precision,
        fast=flags.fast,
        cache=True,
    )
    if flags.keywords and not captioner.has_keywords:
        raise InputError(
            f"--keywords needs a word check, and {models[0]} has none. The shipped model has one, "
            "and `finetune --word-check` fits one."
        )
    failures: list[str] = []
    doubtful, maps = [], []
    if flags.attention:
        from simnet.reports.attention import AttentionMaps, write_attention

        encoder = captioner.attended_encoder()

    def records() -> Iterator[Record]:
        outcomes = captioner.stream(images, flags.decoding, attention=bool(flags.attention))
        for image, outcome in zip(images, outcomes, strict=True):
            if isinstance(outcome, InputError):
                say(f"error: {outcome}")
                failures.append(str(outcome))
                continue
            if outcome[0].confidence < flags.min_confidence:
                doubtful.append(image)
                continue
            if not outcome[0].is_familiar:
                warn(f"{image} is unlike anything that the model knows, so its caption is a guess")
            if flags.attention:
                drawn = AttentionMaps.draw(image, encoder, outcome[0].attention)
                maps.append((str(image), outcome[0].sentence, drawn))
            rows = [
                {
                    "caption": c.sentence,
                    "log_probability": c.log_probability,
                    "finished": c.finished,
                    "confidence": c.confidence,
                }
                for c in outcome
            ]
            if flags.format == "coco":
                yield {"image_id": ids[image], "caption": outcome[0].text}
                continue
            yield {
                "image": str(image),
                **rows[0],
                **({"keywords": list(outcome[0].keywords)} if flags.keywords else {}),
                **({"n_best": rows} if flags.decoding.n_best > 1 else {}),
            }

    printers = _PRINTERS | {"csv": partial(_print_csv, with_keywords=flags.keywords)}
    printers["json" if flags.json else flags.format](records())
    if flags.attention:
        write_attention(flags.attention.expanduser(), maps, failures)
    if flags.min_confidence:
        say(
            f"Captions that are left out for a confidence under {flags.min_confidence:.0%}: "
            f"{len(doubtful):,} of {len(images) - len(failures):,}"
        )
    if failures:
        raise InputError(f"{len(failures):,} of {len(images):,} images could not be read.")


def _without_captions(images: list[Path], overwrite: bool) -> list[Path]:
    """The images whose .txt file may be written."""
    owners: dict[Path, Path] = {}
    for image in images:
        file = _beside(image.parent.resolve() / image.name)
        if (other := owners.setdefault(file, image)).name != image.name or file.name == image.name:
            raise InputError(f"{other} and {image} would share the file {file.name}. Rename one.")
    remove_partials(owners)
    free = [image for file, image in owners.items() if overwrite or not os.path.lexists(file)]
    if skipped := len(owners) - len(free):
        say(f"Images that have a .txt file are skipped, without --overwrite: {skipped:,}")
    return free


def _beside(image: Path) -> Path:
    return image.with_suffix(".txt")


def _write_files(records: Iterable[Record]) -> None:
    for record in records:
        with atomic_write(path := _beside(Path(record["image"]))) as file:
            lines = (f"{row['caption']}\n" for row in record.get("n_best", [record]))
            file.write("".join(lines).encode(errors="replace"))
        show(str(path), record["caption"])


def _print_text(records: Iterable[Record]) -> None:
    for record in records:
        for row in record.get("n_best", [record]):
            cells = [record["image"], row["caption"] + ("" if row["finished"] else " [unfinished]")]
            if "n_best" in record:
                cells.append(f"{row['log_probability']:.2f}")
            show(*cells, f"{row['confidence']:.0%}", *_keyword_cell(record))


def _print_csv(records: Iterable[Record], with_keywords: bool) -> None:
    columns = ("caption", "log_probability", "finished", "confidence")
    show_lines(csv_line(("image", *columns, *["keywords"] * with_keywords)))
    for record in records:
        for row in record.get("n_best", [record]):
            cells = record["image"], *(row[name] for name in columns), *_keyword_cell(record)
            show_lines(csv_line(cells))


def _keyword_cell(record: Record) -> list[str]:
    return [", ".join(record["keywords"])] if "keywords" in record else []


def _print_json(records: Iterable[Record]) -> None:
    lead = "["
    for record in records:
        show_lines(f"{lead}\n {as_json_text(record)}", end="")
        lead = ","
    show_lines("[]" if lead == "[" else "\n]")


_PRINTERS: dict[str, Callable[[Iterable[Record]], None]] = {
    "text": _print_text,
    "json": _print_json,
    "coco": _print_json,
    "txt": _write_files,
}


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
