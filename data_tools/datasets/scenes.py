"""The built-in data set: drawn shapes with captions, so that every command runs with no input."""

import csv
import hashlib
import io
import math
import random
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from PIL import Image, ImageDraw

from data_tools.datasets.records import Split
from data_tools.errors import InputError
from data_tools.io.progress import say
from data_tools.io.storage import atomic_write, cache_dir

_PAINTS = {
    "red": (220, 30, 30),
    "green": (30, 160, 50),
    "blue": (30, 70, 220),
    "yellow": (245, 205, 20),
}
COLOURS = tuple(_PAINTS)
SHAPES = ("circle", "square", "triangle", "star")
SCENE_COUNT = 400

_FOLDER_NAME = "scenes-1"  # count up when the pictures or the captions change
_ANNOTATION_FILE, _CHECKSUM_FILE = "captions.csv", ".checksum"
_SIZE = 224
_OVERSAMPLING = 2  # Pillow draws without anti-aliasing
_WORDINGS = (
    "A {colour} {shape} on a plain background.",
    "A {size} {colour} {shape}.",
    "There is a {colour} {shape} {position}.",
    "A drawing of a {colour} {shape}.",
    "The picture shows one {size} {colour} {shape} {position}.",
)
_POSITIONS = {
    "on the left": (-1, 0),
    "on the right": (1, 0),
    "at the top": (0, -1),
    "at the bottom": (0, 1),
    "in the middle": (0, 0),
}
_RADII = {"small": (0.19, 0.24), "large": (0.32, 0.38)}  # as shares of the picture's side


@dataclass(frozen=True)
class _Scene:
    colour: str
    shape: str
    size: str
    position: str


def built_in_scenes() -> Path:
    """The scenes' folder in the cache, drawn on first use."""
    folder = cache_dir() / _FOLDER_NAME
    if _is_complete(folder):
        return folder
    from filelock import FileLock

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if not _is_complete(folder):
                say(f"Drawing {SCENE_COUNT} scenes into {folder}")
                write_scenes(folder, SCENE_COUNT)
                (folder / _CHECKSUM_FILE).write_bytes(_checksum(folder))
    except OSError as error:
        raise InputError(
            f"{folder} can't be written ({error.strerror}). Set SIMNET_CACHE to another folder."
        ) from error
    return folder


def write_scenes(folder: Path, count: int = SCENE_COUNT, seed: int = 0, clutter: int = 0) -> Path:
    """Draw a data set with a tenth of its images each for val and test, and return its folder.

    `clutter` grey strokes lie behind each shape. They change its looks, and no caption names them.
    """
    generator = random.Random(seed)
    table = io.StringIO()
    rows = csv.writer(table, lineterminator="\n")
    rows.writerow(["image", "split", "caption"])
    for index, scene in enumerate(_choose_scenes(count, generator)):
        name = f"scene-{index:04d}.png"
        with atomic_write(folder / "images" / name) as file:
            _draw(scene, generator, clutter).save(file, "PNG", compress_level=1)
        split = _split(index, count)
        rows.writerows([name, split, wording.format(**vars(scene))] for wording in _WORDINGS)
    # Written last, so that a folder with captions has all its images.
    with atomic_write(folder / _ANNOTATION_FILE) as file:
        file.write(table.getvalue().encode())
    return folder


def _is_complete(folder: Path) -> bool:
    try:
        return (folder / _CHECKSUM_FILE).read_bytes() == _checksum(folder)
    except OSError:
        return False


def _checksum(folder: Path) -> bytes:
    files = [folder / _ANNOTATION_FILE, *sorted(folder.glob("images/scene-*.png"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def _choose_scenes(count: int, generator: random.Random) -> list[_Scene]:
    """Deal the pairs of colour and shape in rounds, so that every split has an even share."""
    pairs = list(product(COLOURS, SHAPES))
    dealt: list[tuple[str, str]] = []
    while len(dealt) < count:
        dealt += generator.sample(pairs, len(pairs))
    return [
        _Scene(colour, shape, generator.choice(list(_RADII)), generator.choice(list(_POSITIONS)))
        for colour, shape in dealt[:count]
    ]


def _split(index: int, count: int) -> Split:
    held_out = max(1, count // 10)
    if index < max(1, count - 2 * held_out):
        return "train"
    return "val" if index < max(2, count - held_out) else "test"


def _draw(scene: _Scene, generator: random.Random, clutter: int) -> Image.Image:
    side = _SIZE * _OVERSAMPLING
    radius = side * generator.uniform(*_RADII[scene.size])
    room = side / 2 - radius
    x, y = (
        side / 2 + room * (0.8 * direction + generator.uniform(-0.15, 0.15))
        for direction in _POSITIONS[scene.position]
    )
    paint = tuple(channel + generator.randint(-10, 10) for channel in _PAINTS[scene.colour])
    tilt = generator.uniform(-0.15, 0.15)
    corners = [
        (x + radius * reach * math.sin(angle + tilt), y - radius * reach * math.cos(angle + tilt))
        for angle, reach in _outline(scene.shape)
    ]
    image = Image.new("RGB", (side, side), (generator.randint(230, 255),) * 3)
    pen = ImageDraw.Draw(image)
    for _ in range(clutter):
        ends = [generator.uniform(0, side) for _ in range(4)]
        pen.line(ends, (generator.randint(0, 255),) * 3, generator.randint(2, side // 6))
    pen.polygon(corners, fill=paint)
    return image.reduce(_OVERSAMPLING)


def _outline(shape: str) -> list[tuple[float, float]]:
    """The corners, each as an angle from straight up and a share of the radius."""
    count = {"circle": 90, "square": 4, "triangle": 3, "star": 10}[shape]
    start = math.pi / 4 if shape == "square" else 0
    return [
        (start + math.tau * corner / count, 0.45 if shape == "star" and corner % 2 else 1)
        for corner in range(count)
    ]
