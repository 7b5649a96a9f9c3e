import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from data_tools.features.files import FeatureFile
from simnet.cli import run_command
from simnet.extract import main


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new folder" / "features.npz"


@pytest.fixture
def extract(tiny_weights, out, capsys):
    def extract(*flags):
        arguments = ["--encoder", "resnet50", "--encoder-weights", tiny_weights, "--out", out]
        with pytest.raises(SystemExit) as stop:
            run_command(main, [str(argument) for argument in [*arguments, *flags]])
        return stop.value.code, *capsys.readouterr()

    return extract


def names_in(path):
    with np.load(path) as file:
        return file["names"].tolist()


def test_a_plain_folder(extract, photos, out, encoded):
    (photos / "trip").mkdir()
    shutil.copy(photos / "01.png", photos / "trip" / "00.png")
    (photos / "17.png").rename(photos / "trip" / "café.PNG")
    status, printed, _ = extract("--data", photos, "--json")
    assert (status, json.loads(printed)["images"], encoded()) == (0, 19, 18)
    assert names_in(out) == [*(f"{n:02}.png" for n in range(17)), "café.PNG", "trip/00.png"]
    with np.load(out) as file:
        assert (file["features"].shape, file["features"].dtype) == ((19, 2048), np.float32)
        np.testing.assert_array_equal(file["features"][-1], file["features"][1])


@pytest.mark.slow
def test_approximate_features_say_so_and_never_mix_with_exact_ones(extract, photos, out, encoded):
    found = {}
    for flags, count in ((("--fast",), 18), ((), 18), (("--fast",), 0)):
        assert extract("--data", photos, *flags)[0] == 0
        assert (encoded(), FeatureFile(out).approximate) == (count, bool(flags))
        assert FeatureFile(out).products in (("int8", "int7") if flags else (None,))
        found[bool(flags)] = FeatureFile(out).read().values
    assert not np.array_equal(found[True], found[False])
    assert np.corrcoef(found[True].ravel(), found[False].ravel())[0, 1] > 0.9


def test_fast_without_its_extra_works_and_says_how_to_get_it(extract, photos, out, without_onnx):
    status, _, messages = extract("--data", photos, "--fast")
    assert (status, messages.count('pip install ".[onnx]"')) == (0, 1)
    assert FeatureFile(out).products == "float32"


def test_a_finished_command_does_nothing(extract, photos, out, encoded):
    extract("--data", photos)
    written = out.stat()
    encoded()
    assert extract("--data", photos)[0] == encoded() == 0
    assert (out.stat().st_ino, out.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)


def test_a_users_own_file_is_refused_before_any_work(extract, photos, out, encoded):
    extract("--data", photos)
    with np.load(out) as file:
        ours = dict(file)
    encoded()
    for save in (
        lambda: np.savez(out, **ours, labels=np.arange(18)),
        lambda: np.savez(out, names=ours["names"], features=ours["features"]),
        lambda: out.write_text("My notes"),
    ):
        save()
        before = out.read_bytes()
        status, _, messages = extract("--data", photos, "--fast")
        assert (status, "Choose another name" in messages, encoded()) == (2, True, 0)
        assert out.read_bytes() == before


def test_a_data_set_gives_its_captioned_images(extract, photos, out):
    (photos / "captions.csv").write_text("image,caption\n03.png,A fox\n01.png,A dog\n")
    for data in (photos, photos / "captions.csv"):
        assert (extract("--data", data)[0], names_in(out)) == (0, ["01.png", "03.png"])
    assert (extract("--images", photos)[0], len(names_in(out))) == (0, 18)


@pytest.mark.parametrize(
    ("name", "text"),
    [("notes.txt", "Holiday in May\nTaken by me"), ("00.png.json", '{"views": 3}'), ("a.csv", "")],
)
def test_a_stray_text_file_is_no_obstacle(extract, photos, out, name, text):
    (photos / name).write_text(text)
    status, _, messages = extract("--data", photos)
    assert (status, len(names_in(out))) == (0, 18)
    assert "taken as a plain folder" in messages


def test_mistakes_leave_an_earlier_file_whole(extract, photos, out, tmp_path):
    extract("--data", photos)
    earlier = out.read_bytes()
    for folder in ("empty", "broken", "ghost"):
        (tmp_path / folder).mkdir()
    (tmp_path / "broken" / "a.jpg").write_bytes(b"")
    shutil.copy(photos / "00.png", tmp_path / "ghost")
    rows = "image,split,caption\n00.png,train,A fox\ngone.png,test,A dog\n"
    (tmp_path / "ghost" / "captions.csv").write_text(rows)
    for flags, message in [
        (["--data", tmp_path / "typo"], "typo"),
        (["--data", tmp_path / "empty"], "holds no images"),
        (["--data", tmp_path / "broken"], "a.jpg is damaged"),
        (["--data", tmp_path / "broken", "--skip-damaged"], "No image could be read"),
        (["--data", tmp_path / "ghost"], "gone.png"),
        (["--data", photos, "--regions", "--grid", 0], "--grid"),
        (["--data", photos, "--out", photos / "00.png"], "ends in .npz"),
        (["--data", photos, "--out", out / "inside.npz"], "can't be written"),
    ]:
        status, printed, messages = extract(*flags)
        assert (status, printed) == (2, "")
        assert message in messages
    assert out.read_bytes() == earlier


def test_the_command_is_parsed_without_jax():
    program = (
        "import sys, simnet.extract; sys.exit('jax' in sys.modules or 'ml_dtypes' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
