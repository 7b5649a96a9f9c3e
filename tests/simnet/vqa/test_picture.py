import numpy as np
import pytest
from PIL import Image

from data_tools.errors import InputError
from simnet.vqa.ask import draw_attention, save_picture

RED = np.full((90, 90, 3), (200, 0, 0), np.uint8)


def panels(picture):
    """The red channel of each square, from the left."""
    pixels = np.asarray(picture)
    painted = (pixels[:, :, 0] > 0) & (pixels[:, :, 1] == 0)
    return np.hsplit(pixels[:, :, 0][painted].reshape(90, -1), painted.sum() // 90**2)


def test_each_hop_lights_its_own_region_and_rows_come_first():
    attention = np.eye(9)[[2, 7]]
    photograph, first, second = panels(draw_attention(RED, attention, "Where? $x^$ <b> 图 " * 99))
    assert (photograph == 200).all()
    for panel, lit in ((first, (0, 2)), (second, (2, 1))):
        means = panel.reshape(3, 30, 3, 30).mean(axis=(1, 3))
        assert np.unravel_index(means.argmax(), (3, 3)) == lit
        assert panel[0, 0] == 30


def test_the_files_name_chooses_its_format(tmp_path):
    picture = draw_attention(RED, np.full((1, 4), 0.25), "What?")
    save_picture(picture, tmp_path / "a.JPG")
    assert Image.open(tmp_path / "a.JPG").format == "JPEG"
    with pytest.raises(InputError, match=r"must end in \.png"):
        save_picture(picture, tmp_path / "a.pdf")
