import shutil
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from data_tools.errors import InputError
from data_tools.io.images import find_images, load_image

PHOTOS = Path(__file__).parents[1] / "inputs/photos"
DAMAGED = {"cut-in-half.jpg", "._upright.png"}
ORIENTATION = 274
NOISE = np.random.default_rng(0).integers(0, 256, (40, 40, 3), dtype=np.uint8)


def distance(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize(
    "name",
    [
        *("phone-rotated.JPG", "phone.HEIC", "cmyk.jpg", "alpha.png", "palette.gif"),
        *("photo.webp", "really-png.jpg"),
    ],
)
def test_every_way_of_storing_a_photograph_gives_its_picture(name):
    upright = load_image(PHOTOS / "upright.png", 16)  # small, which evens out a GIF's dithering
    assert all(distance(np.rot90(upright, turns), upright) > 10 for turns in [1, 2, 3])
    assert distance(load_image(PHOTOS / name, 16), upright) < 3
    with Image.open(PHOTOS / name) as opened:
        assert distance(load_image(opened, 16), upright) < 3


def test_sixteen_bits_are_scaled_and_not_clipped():
    deep, plain = (load_image(PHOTOS / name, 64) for name in ["grey-16-bit.png", "grey.png"])
    assert distance(deep, plain) < 1


@pytest.mark.parametrize(
    ("name", "kind", "scale"), [("a.tif", ">u2", 257), ("a.pgm", "u2", 257), ("a.tif", "i4", 1)]
)
def test_deep_greys_in_other_formats(tmp_path, name, kind, scale):
    grey = NOISE[:, :, 0]
    Image.fromarray((grey.astype(int) * scale).astype(kind)).save(tmp_path / name)
    np.testing.assert_array_equal(load_image(tmp_path / name, 40), load_image(grey, 40))


@pytest.mark.parametrize(
    ("mode", "key"), [("RGBA", None), ("LA", None), ("P", 0), ("RGB", (0, 0, 0)), ("I;16", 0)]
)
def test_transparent_areas_lie_on_white(tmp_path, mode, key):
    Image.new(mode, (4, 4)).save(tmp_path / "clear.png", transparency=key)
    assert (load_image(tmp_path / "clear.png", 4) == 255).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_every_orientation_is_undone_as_pillow_does(tmp_path, suffix):
    path, tags = tmp_path / f"turned.{suffix}", Image.Exif()
    pictures = set()
    for orientation in range(1, 9):
        tags[ORIENTATION] = orientation
        Image.fromarray(NOISE).save(path, exif=tags)
        with Image.open(path) as image:
            expected = np.asarray(ImageOps.exif_transpose(image))
        np.testing.assert_array_equal(load_image(path, 40), expected)
        pictures.add(expected.tobytes())
    assert len(pictures) == 8


def test_odd_tags_do_not_spoil_a_whole_picture(tmp_path):
    upside_down = struct.pack("<HHII", ORIENTATION, 3, 1, 3)
    resolution_as_text = struct.pack("<HHI4s", 282, 2, 3, b"72")
    odd = b"II*\0\x08\0\0\0\x02\0" + upside_down + resolution_as_text + bytes(4)
    for tags, expected in [(odd, NOISE[::-1, ::-1]), (b"no tags at all", NOISE)]:
        Image.fromarray(NOISE).save(tmp_path / "odd.png", exif=b"Exif\0\0" + tags)
        np.testing.assert_array_equal(load_image(tmp_path / "odd.png", 40), expected)


@pytest.mark.parametrize("name", ["grey-12-bits-in-16.png", "grey-8-bits-in-16.png"])
def test_a_ramp_that_uses_few_of_sixteen_bits_runs_from_black_to_white(name):
    picture = load_image(PHOTOS / name, 64)
    assert picture.min() < 5
    assert picture.max() > 250
    assert abs(picture.mean() - 127) < 5


def png_chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def deep_png(pixels):
    header = struct.pack(">IIBBBBB", 40, 40, 16, {1: 0, 3: 2, 4: 6}[pixels.shape[2]], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(png_chunk, chunks))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_the_bits_in_use_span_black_to_white(tmp_path, bits, channels):
    deep = NOISE[:, :, :channels].astype(int) * (2**bits - 1) // 255
    if channels == 4:
        deep = np.dstack([deep, np.full((40, 40), 65535)])
    (tmp_path / "deep.png").write_bytes(deep_png(deep))
    expected = load_image(NOISE[:, :, :channels], 40)
    np.testing.assert_allclose(load_image(tmp_path / "deep.png", 40), expected, atol=1)


def test_a_dark_picture_that_was_widened_to_sixteen_bits_stays_dark(tmp_path):
    (tmp_path / "dark.png").write_bytes(deep_png((NOISE // 20).astype(int) * 257))
    np.testing.assert_array_equal(load_image(tmp_path / "dark.png", 40), NOISE // 20)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["cut-exif.png", "cut-exif.webp"])
def test_tags_that_are_cut_short_leave_the_picture(name):
    with Image.open(PHOTOS / name) as image:
        pixels = np.asarray(image.convert("RGB"))
    np.testing.assert_array_equal(load_image(PHOTOS / name, 16), load_image(pixels, 16))


@pytest.mark.parametrize(
    "chunk",
    [
        png_chunk(b"tEXtTitle\0Fox")[:-1] + b"?",
        png_chunk(b"iCCPname\0\x07junk"),
        png_chunk(b"zTXtTitle\0\0" + zlib.compress(bytes(2**21))),
        png_chunk(b"pHYs\0"),
    ],
    ids=["checksum", "profile", "long text", "resolution"],
)
@pytest.mark.parametrize("place", [33, -12], ids=["before the pixels", "after them"])
def test_a_damaged_chunk_of_metadata_leaves_the_picture(tmp_path, chunk, place):
    Image.fromarray(NOISE).save(path := tmp_path / "noise.png")
    whole = path.read_bytes()
    path.write_bytes(whole[:place] + chunk + whole[place:])
    np.testing.assert_array_equal(load_image(path, 40), NOISE)


def test_an_image_of_the_right_size_is_untouched(tmp_path):
    Image.fromarray(NOISE).save(tmp_path / "noise.png")
    np.testing.assert_array_equal(load_image(str(tmp_path / "noise.png"), 40), NOISE)


def test_a_photograph_of_cocos_size_is_squashed_exactly_as_pillow_does(tmp_path):
    Image.fromarray(NOISE).resize((640, 480)).save(tmp_path / "coco.jpg")
    with Image.open(tmp_path / "coco.jpg") as image:
        expected = image.resize((224, 224), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(load_image(tmp_path / "coco.jpg", 224), expected)


def test_a_large_jpeg_takes_a_short_cut_to_nearly_the_same_picture(tmp_path):
    Image.fromarray(NOISE).resize((2000, 1500)).save(tmp_path / "large.jpg")
    with Image.open(tmp_path / "large.jpg") as image:
        in_full = load_image(image, 224)
    assert 0 < distance(load_image(tmp_path / "large.jpg", 224), in_full) < 1.5


@pytest.mark.parametrize(
    "pixels", [NOISE / 255, (NOISE / 255).astype(np.float16), NOISE.astype(np.int64)]
)
def test_floats_and_whole_numbers_agree(pixels):
    np.testing.assert_array_equal(load_image(pixels, 16), load_image(NOISE, 16))


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (NOISE.astype(float), "floats from 0 to 1"),
        (NOISE / 127.5 - 1, "floats from 0 to 1"),
        (NOISE * np.nan, "floats from 0 to 1"),
        (NOISE.astype(np.uint16) * 257, "from 0 to 255"),
        (NOISE.transpose(2, 0, 1), "channels last"),
        (NOISE[None], "one picture"),
        (NOISE[:0], "shape"),
        (NOISE.astype(str), "Give uint8"),
    ],
)
def test_an_array_that_leaves_doubt_is_refused(pixels, message):
    with pytest.raises(InputError, match=message):
        load_image(pixels, 16)


@pytest.mark.parametrize(
    ("name", "fault"),
    [("cut-in-half.jpg", "is damaged"), ("._upright.png", "is damaged"), ("no.jpg", "can't be")],
)
def test_a_file_that_cannot_be_read_is_named(name, fault):
    with pytest.raises(InputError, match=f"{name} {fault}"):
        load_image(PHOTOS / name, 16)


def test_threads_get_the_same_pictures():
    paths = [path for path in find_images([PHOTOS]) if path.name != "cut-in-half.jpg"] * 5
    with ThreadPoolExecutor(8) as pool:
        pictures = list(pool.map(lambda path: load_image(path, 32), paths))
    np.testing.assert_array_equal(pictures, [load_image(path, 32) for path in paths])


def test_folders_are_searched_in_order_without_hidden_files(tmp_path):
    for name in ["b.JPG", "a/c.png", "._b.JPG", ".cache/d.png", "notes.txt", "no-suffix"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_images([tmp_path / "no-suffix", tmp_path, tmp_path / "b.JPG"])
    assert found == [tmp_path / "no-suffix", tmp_path / "a/c.png", tmp_path / "b.JPG"]


def test_the_sample_folders_hidden_file_is_ignored():
    left_out = set(PHOTOS.iterdir()) - set(find_images([PHOTOS]))
    assert left_out == {PHOTOS / "._upright.png"}


def test_a_wrong_path_or_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        find_images([tmp_path])
    with pytest.raises(InputError, match="typo doesn't exist"):
        find_images([tmp_path / "typo"])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@settings(max_examples=300)
@given(
    sample=st.sampled_from(sorted(PHOTOS.iterdir())),
    edits=st.lists(st.tuples(st.integers(0, 700), st.binary(max_size=3)), max_size=3),
)
def test_any_damage_gives_a_picture_or_our_error(tmp_path_factory, sample, edits):
    content = bytearray(sample.read_bytes())
    for position, piece in edits:
        content[position : position + 1] = piece
    path = tmp_path_factory.getbasetemp() / "damaged-photograph"
    path.write_bytes(content)
    try:
        picture = load_image(path, 8)
    except InputError:
        assert content != sample.read_bytes() or sample.name in DAMAGED
    else:
        assert (picture.shape, picture.dtype) == ((8, 8, 3), np.uint8)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("name", sorted({path.name for path in PHOTOS.iterdir()} - DAMAGED))
def test_every_whole_sample_is_read(name):
    assert np.ptp(load_image(PHOTOS / name, 8)) > 0


FOLDERS = Path(__file__).parents[1] / "inputs/folders"


def test_pictures_that_are_passed_over_are_counted(capsys):
    assert [path.name for path in find_images([FOLDERS / "other-picture-formats"])] == ["fox.jpg"]
    [warning] = capsys.readouterr().err.splitlines()
    assert "2 pictures are passed over" in warning
    assert warning.endswith("1 .DNG, 1 .NEF")


@pytest.mark.parametrize("hidden", ["@eaDir", "#recycle", "@Recycle", "$RECYCLE.BIN", ".@__thumb"])
def test_thumbnails_and_deleted_files_of_a_nas_are_ignored(tmp_path, hidden):
    folder = shutil.copytree(FOLDERS / "thumbnail-folders", tmp_path / "photos")
    (folder / "@eaDir").rename(folder / hidden)
    assert find_images([folder]) == [folder / "cafe.jpg", folder / "fox.jpg"]


@pytest.mark.parametrize(("name", "kind"), [("a.jp2", "JPEG2000"), ("download", "PNG")])
def test_jpeg_2000_and_pictures_without_a_suffix_are_found_and_read(tmp_path, capsys, name, kind):
    Image.new("RGB", (9, 9), (200, 10, 10)).save(tmp_path / name, kind)
    (tmp_path / "README").write_text("Our photos")
    [path] = find_images([tmp_path])
    assert load_image(path, 2)[0, 0].tolist() == [200, 10, 10]
    assert capsys.readouterr().err == ""
