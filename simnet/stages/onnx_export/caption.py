"""Caption photographs with the model in this folder.

    pip install onnxruntime numpy pillow
    python caption.py PHOTO_OR_FOLDER...

Each line has a path, a caption and its confidence, with tabs between them. README.md describes
the two graphs and settings.json, for programs in other languages.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")


class Captioner:
    def __init__(self, folder: Path = Path(__file__).parent) -> None:
        self.settings = json.loads((folder / "settings.json").read_text(encoding="utf-8"))
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # only errors
        # The two graphs take turns, so neither may hold on to the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.encoder, self.captioner = (
            onnxruntime.InferenceSession(folder / name, options, ["CPUExecutionProvider"])
            for name in ("encoder.onnx", "captioner.onnx")
        )

    def pixels(self, path: Path) -> np.ndarray:
        """The picture upright, on white, and square."""
        size, shorter = self.settings["size"], self.settings["shorter_side"]
        with Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN]) as file:
            file.draft(None, (3 * size, 3 * size))  # a large JPEG is decoded at a lower resolution
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith(("I", "F")):
            raise ValueError("it has over 8 bits of grey, so save it as an ordinary PNG")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        width, height = (shorter * n // min(image.size) if shorter else size for n in image.size)
        image = image.convert("RGB").resize(
            (width, height), Image.Resampling[self.settings["filter"]]
        )
        left, top = (width - size) // 2, (height - size) // 2
        return np.array(image.crop((left, top, left + size, top + size)))

    def encode(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        names = [each.name for each in self.encoder.get_outputs()]
        return dict(zip(names, self.encoder.run(names, {"pixels": pixels[None]}), strict=True))

    def caption(self, features: dict[str, np.ndarray]) -> tuple[str, float, bool]:
        """The sentence, its confidence, and whether the picture is like those in training."""
        outputs = (each[0] for each in self.captioner.run(None, features))
        ids, _, is_finished, confidence, is_familiar = outputs
        words = [self.settings["words"][n] for n in ids if n != self.settings["end"]]
        return self.sentence(words, is_finished), float(confidence), bool(is_familiar)

    def sentence(self, words: list[str], is_finished: bool) -> str:
        settings, text = self.settings, ""
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
            if before and word not in settings["joins_left"]:
                text += "" if before in settings["joins_right"] else settings["separator"]
            text += settings["articles"].get(after, word) if word in ("a", "an") else word
        text = " ".join(text.split())
        text = text[:1].title() + text[1:]
        if not is_finished:
            return f"{text} [unfinished]"
        has_case = [letter.upper() != letter.lower() for letter in text if letter.isalpha()]
        return f"{text}." if text[-1:].isalnum() and 2 * sum(has_case) > len(has_case) else text


def pictures(path: Path) -> list[Path]:
    """A file, or the pictures in and below a folder."""
    if not path.is_dir():
        return [path]
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS}
    found = (each for each in path.rglob("*") if each.suffix.lower() in suffixes)
    return sorted(each for each in found if "/." not in f"/{each.relative_to(path).as_posix()}")


def printable(text: object) -> str:
    """A file's name can then neither break a line nor steer the terminal."""
    unsafe = "[\x00-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(unsafe, lambda found: f"\\u{ord(found[0]):04x}", str(text))


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__)
        return 0 if arguments else 2
    captioner, status = Captioner(), 0
    for path in (each for argument in arguments for each in pictures(Path(argument))):
        try:
            pixels = captioner.pixels(path)
        except Exception as error:  # Pillow's decoders raise many types on damaged bytes
            print(printable(f"error: {path} can't be read: {error}"), file=sys.stderr)
            status = 2
            continue
        sentence, confidence, is_familiar = captioner.caption(captioner.encode(pixels))
        if not is_familiar:
            print(f"warning: {printable(path)} is unlike what the model knows", file=sys.stderr)
        print(printable(path), printable(sentence), f"{confidence:.0%}", sep="\t", flush=True)
    return status


Image.init()

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
