"""Finding photographs, and turning each into the square of RGB pixels that an encoder takes."""

import io
import os
import re
import threading
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.io.shards import file_size, files_in_shard, is_shard, open_file

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".webp", ".avif"),
    *(".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".heic", ".heif"),
    *(".jp2", ".j2k", ".jpf", ".jpx", ".mpo", ".apng", ".pbm", ".pnm", ".hif"),
)
MAX_PIXELS = 120_000_000
MAX_SIDE = 65_535

# Pillow also knows formats that are no photographs, and hands EPS to another program.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "HEIF", "BMP", "TIFF", "PPM", "JPEG2000")
# Cameras' raw files, and other pictures that Pillow doesn't decode to what a viewer shows.
_OTHER_PICTURES = re.compile(
    r"\.(dng|nef|nrw|cr[23w]|arw|sr[2fw]|raf|orf|rw[2l]|pef|x3f|3fr|iiq|[ekm]rf|mrw|[kd]dc|dcr|gpr"
    r"|raw|jx[lr]|ps[db]|xcf|svgz?|eps|tga|pcx|ico|dds|exr|hdr|qoi|dcm|dicom|nii|fits?|svs|[ew]mf)"
)
# Besides those that start with a dot: thumbnails, snapshots and deleted files of a NAS or Windows.
HIDDEN_STARTS = (
    *(".", "~$", "__macosx", "@eadir", "@__thumb", "@recycle", "@recently-snapshot"),
    *("#recycle", "#snapshot", "$recycle.bin", "system volume information"),
)
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_MAX_ASPECT = 20
_SENSOR_BITS = (8, 10, 12, 14)
_DEEP_COLOUR = re.compile("RGB[AX]?;16[BLN]")
_PAST_THE_LIMIT = f"is past the limit of {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} on a side."
_WARNING_FILTERS_LOCK = threading.Lock()
_TURN_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Framing:
    """How a picture of any shape becomes a square."""

    shorter_side: int | None = None
    """Scale the picture to this, and cut the square from its centre. None: squash all of it."""
    resample: Image.Resampling = Image.Resampling.BICUBIC

    def square(self, image: Image.Image, size: int) -> Image.Image:
        if self.shorter_side is None:
            return image.resize((size, size), self.resample)
        # Scaling all of it first rounds as the encoders' makers did. A long strip would fill the
        # memory that way, so it loses its ends beforehand.
        shorter = min(image.size)
        image = _centre(image, *(min(side, _MAX_ASPECT * shorter) for side in image.size))
        width, height = (self.shorter_side * side // shorter for side in image.size)
        return _centre(image.resize((width, height), self.resample), size, size)


SQUASH = Framing()


def load_image(
    source: Path | str | Image.Image | np.ndarray, size: int, framing: Framing = SQUASH
) -> UInt8[np.ndarray, "size size 3"]:
    """The picture upright, on white, and square.

    An array is height x width, with 1, 3 or 4 channels last or with none. It holds whole numbers
    from 0 to 255, or floats from 0 to 1.
    """
    if not isinstance(source, Path | str):
        image = source if isinstance(source, Image.Image) else _from_array(np.asarray(source))
        with _naming_damage("The image"):
            _check_size(image, "The image")
            return _square(image, size, framing, "The image")
    with _naming_damage(str(source)), open_file(Path(source)) as file:
        # A JPEG can be decoded at a half, a quarter or an eighth of its size. The margin keeps
        # the result close to that of a full decode, and equal to it for COCO and Flickr.
        return _square(_decode(file, 3 * size, str(source)), size, framing, str(source))


def load_thumbnail(path: Path, size: int) -> Image.Image:
    """As `load_image`, but in the picture's own proportions, with `size` as its longer side."""
    with _naming_damage(str(path)), open_file(path) as file:
        sides = _upright(_decode(file, size, str(path))).size
    width, height = (max(1, size * side // max(sides)) for side in sides)
    return Image.fromarray(load_image(path, size)).resize((width, height))


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The given files, and the images in and below the given folders or shards in sorted order."""
    found: list[Path] = []
    for path in paths:
        if path.is_dir() or is_shard(path):
            found += _images_in(path)
        elif path.exists():
            found.append(path)
        else:
            raise InputError(f"{path} doesn't exist. Check the path.")
    return list(dict.fromkeys(found))


def _images_in(root: Path) -> list[Path]:
    images, others = [], Counter[str]()
    for folder, names in walk_visible(root):
        for name in names:
            file = folder / name
            if name.lower().endswith(IMAGE_SUFFIXES) or (not file.suffix and _is_picture(file)):
                images.append(file)
            elif _OTHER_PICTURES.fullmatch(file.suffix.lower()):
                others[file.suffix] += 1
    if others:
        counts = ", ".join(f"{count:,} {suffix}" for suffix, count in sorted(others.items()))
        warn(
            f"{root}: {others.total():,} pictures are passed over, since SimNet doesn't read their "
            f"format (export them as JPEG or PNG): {counts}"
        )
    if not images:
        raise InputError(f"{root} holds no images, such as .jpg or .png files.")
    return sorted(images)


def _is_picture(path: Path) -> bool:
    """Downloaded pictures often have no suffix."""
    with suppress(InputError), _naming_damage(str(path)):
        if file_size(path):  # opening a pipe would wait for good
            with open_file(path) as file:
                return bool(_open(file).format)
    return False


def walk_visible(root: Path, max_depth: int | None = None) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under `root` with its files' names, less those that systems hide from people.

    `root` may be a tar shard.
    """
    if is_shard(root):
        yield from _walk_shard(root)
        return
    visited = set()
    # Links are followed, since large image folders are seldom copied into place.
    for name, subfolders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        deepest = len(folder.relative_to(root).parts) == max_depth
        subfolders[:] = [] if deepest else _visible(subfolders)
        yield folder, _visible(files)


def _walk_shard(shard: Path) -> Iterator[tuple[Path, list[str]]]:
    folders: dict[str, list[str]] = {}
    for member in files_in_shard(shard):
        folder, _, name = member.rpartition("/")
        folders.setdefault(folder, []).append(name)
    for folder, names in sorted(folders.items()):
        if len(_visible(parts := folder.split("/"))) == len(parts):
            yield shard / folder, _visible(names)


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.lower().startswith(HIDDEN_STARTS))


def _decode(file: BinaryIO, least_side: int, name: str) -> Image.Image:
    try:
        image = _open(file)
        _check_size(image, name)
        image.draft(None, (least_side, least_side))
        return _with_pixels(image, file)
    except (OSError, SyntaxError, ValueError) as error:
        # Pillow refuses a whole PNG for one bad chunk of text, tags or colour profile.
        if isinstance(error, InputError) or not (bare := _png_without_metadata(file)):
            raise
        return _decode(bare, least_side, name)


def _png_without_metadata(file: BinaryIO) -> BinaryIO | None:
    """None if it is no PNG, or has no metadata."""
    file.seek(0)
    if file.read(8) != _PNG_SIGNATURE:
        return None
    content, start, chunks = file.read(), 0, []
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        if content[start + 4 : start + 8] in _PNG_PIXEL_CHUNKS:
            chunks.append(content[start:end])
        start = end
    bare = b"".join(chunks)
    return io.BytesIO(_PNG_SIGNATURE + bare) if len(bare) < len(content) else None


def _with_pixels(image: ImageFile.ImageFile, file: BinaryIO) -> Image.Image:
    """Of 16-bit colours, Pillow keeps the upper bytes, which are dark if few bits are in use."""
    is_deep = any(_DEEP_COLOUR.search(str(tile.args)) for tile in image.tile)
    image.load()
    if not is_deep or (upper := np.asarray(image))[:, :, :3].max() >> _SENSOR_BITS[-1] - 8:
        return image
    lower = _open(file)  # in the other byte order, the same decoder gives the lower bytes
    lower.tile = [tile._replace(args=_in_other_byte_order(tile.args)) for tile in lower.tile]
    pixels = upper.astype(np.uint16) << 8 | np.asarray(lower)
    bands = [_as_bytes(pixels[:, :, :3]), _as_bytes(pixels[:, :, 3:])]
    image.paste(Image.fromarray(np.concatenate(bands, axis=2)))
    return image


def _in_other_byte_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return (_in_other_byte_order(arguments[0]), *arguments[1:])
    return arguments[:-1] + ("L" if arguments.endswith("B") else "B")


@cache
def _formats() -> list[str]:
    Image.init()
    with suppress(ImportError):  # pyproject.toml says where it is missing
        from pi_heif import register_heif_opener

        register_heif_opener()
    return [name for name in _FORMATS if name in Image.OPEN]


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    # Pillow warns from 89 million pixels on, which some phones pass. We have a limit of our own.
    with _WARNING_FILTERS_LOCK, warnings.catch_warnings(action="ignore"):
        return Image.open(file, formats=_formats())


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} {_PAST_THE_LIMIT} Scale it down.") from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{name} is damaged, or in a format that can't be read. Save it again as JPEG or PNG."
        ) from error
    except Exception as error:  # Pillow's decoders raise a dozen types on damaged bytes.
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"{name} can't be read ({error.strerror}). Check the path.") from error
        raise InputError(f"{name} is damaged ({error}). Replace it with a whole copy.") from error


def _check_size(image: Image.Image, name: str) -> None:
    width, height = image.size
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise InputError(f"{name} ({width} x {height}) {_PAST_THE_LIMIT} Scale it down.")
    if width * height == 0:
        raise InputError(f"{name} has no pixels.")


def _square(
    image: Image.Image, size: int, framing: Framing, name: str
) -> UInt8[np.ndarray, "size size 3"]:
    image = _upright(image)
    if image.mode.startswith("I"):
        image = _from_deep_grey(image)
    elif image.mode == "F":
        image = _from_array(np.asarray(image), name)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(framing.square(image.convert("RGB"), size))


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes the tags back, and fails on a camera's odd ones."""
    image.load()  # this turns a TIFF, and drops its tag
    try:
        with _WARNING_FILTERS_LOCK, warnings.catch_warnings(action="ignore"):
            turn = _TURN_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # unreadable tags beside a whole picture, for which Pillow has many types
        return image
    return image if turn is None else image.transpose(turn)


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which leaves a white square."""
    pixels = np.asarray(image)
    grey = _as_bytes(pixels.clip(0, 65535))
    if "transparency" in image.info:
        grey[pixels == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _as_bytes(values: np.ndarray) -> np.ndarray:
    """The upper eight of the bits in use. Cameras and scanners often fill only 8 or 12 of 16."""
    largest = int(values.max(initial=0))
    bits = next((bits for bits in _SENSOR_BITS if largest < 1 << bits), 16)
    if not (values % 257).any() or not (values % 256).any():  # a dark picture, widened from bytes
        bits = 16
    return (values >> bits - 8).astype(np.uint8)


def _from_array(pixels: np.ndarray, name: str = "The image") -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if pixels.size == 0 or pixels.ndim < 2 or pixels.shape[2:] not in [(), (3,), (4,)]:
        raise InputError(
            f"{name} has shape {pixels.shape}. Give one picture as height x width x 3, "
            "with the channels last."
        )
    if pixels.dtype.kind not in "buif":
        raise InputError(f"{name} holds {pixels.dtype} values. Give uint8, or floats from 0 to 1.")
    whole_numbers = pixels.dtype.kind in "ui"
    white = 255 if whole_numbers else 1 + 1e-3  # a resize in floats overshoots a little
    if not (pixels.min() >= -1e-3 and pixels.max() <= white):  # NaN fails both
        raise InputError(
            f"{name} has {pixels.dtype} values from {pixels.min()} to {pixels.max()}. "
            "Give uint8 from 0 to 255, or floats from 0 to 1, without an encoder's normalisation."
        )
    if not whole_numbers:
        pixels = np.rint(pixels.astype(np.float32) * 255)
    return Image.fromarray(pixels.astype(np.uint8))
