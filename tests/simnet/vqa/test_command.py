"""The command, on boards of four things in four colours. Only attention can tell which is which."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from data_tools.features.cache import digest_files
from data_tools.features.files import Features
from data_tools.io.images import load_image
from simnet import Answerer
from simnet.cli import run_command
from simnet.encoders.catalog import ENCODERS
from simnet.vqa import answerer as vqa_model
from simnet.vqa import data as vqa_data
from simnet.vqa import evaluate as vqa_evaluate
from simnet.vqa import main

SAMPLE = Path(__file__).parents[2] / "formats/vqa-1"
THINGS, COLOURS = ["cup", "hat", "pen", "box"], ["red", "green", "blue", "white"]
SMALL = (
    *("--hidden-size", 16, "--embedding-size", 8, "--attention-size", 16),
    *("--dropout", 0, "--input-dropout", 0, "--feature-dropout", 0, "--region-dropout", 0),
    *("--learning-rate", 0.02, "--batch-size", 8, "--epochs", 20),
)


def board(things, colours, blue=0):
    """In each quarter, the red channel says what lies there, and the green its colour."""
    pixels = np.stack([things, colours, np.zeros(4)], axis=1).reshape(2, 2, 3) * 60
    pixels[..., 2] = blue  # so that no board is a copy of another
    return Image.fromarray(pixels.astype(np.uint8).repeat(8, axis=0).repeat(8, axis=1))


def encode_regions(pixels):
    """In place of VGG16: each quarter's thing and colour, one-hot."""
    quarter = pixels.shape[1] // 4
    codes = pixels[:, quarter :: 2 * quarter, quarter :: 2 * quarter, :2].reshape(-1, 4, 2) // 60
    return np.pad(np.eye(4, dtype="f2")[codes].reshape(-1, 4, 8), [(0, 0), (0, 0), (0, 504)])


@pytest.fixture(scope="module", autouse=True)
def board_encoder(tmp_path_factory):
    def load_regions(paths, config, **_):
        pixels = np.array([load_image(path, 16) for path in paths])
        regions, digests = encode_regions(pixels), digest_files(paths)
        return Features((), regions.mean(axis=1, dtype="f4"), "vgg16", "boards", digests, regions)

    def read_checkpoint(name, path, fingerprint=None):
        spec = SimpleNamespace(name=name)
        return SimpleNamespace(spec=spec, path=path, fingerprint="other" if path else "boards")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIMNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(vqa_data, "load_regions", load_regions)
        patch.setattr(vqa_model, "read_checkpoint", read_checkpoint)
        patch.setattr(
            Answerer,
            "_encoder",
            SimpleNamespace(encode_regions=encode_regions, spec=ENCODERS["vgg16"]),
        )
        yield


@pytest.fixture(scope="module")
def boards(tmp_path_factory):
    """In DAQUAR's layout. Each test board has one more question, with an answer never seen."""
    folder, generator = tmp_path_factory.mktemp("boards"), np.random.default_rng(0)
    lines = []
    for number in range(100):
        things, colours = generator.permutation(4), generator.permutation(4)
        board(things, colours, number).save(folder / f"image{number}.png")
        for thing, colour in zip(things, colours, strict=True):
            lines += [f"what colour is the {THINGS[thing]} in the image{number} ?", COLOURS[colour]]
        lines += [f"how many things are in the image{number} ?", "4"] * (number >= 80)
    (folder / "all_qa_pairs.txt").write_text("\n".join(lines))
    (folder / "test_images_list.txt").write_text("\n".join(f"image{n}" for n in range(80, 100)))
    return folder


@pytest.fixture(scope="module")
def model(boards, tmp_path_factory):
    out = tmp_path_factory.mktemp("model")
    main([str(word) for word in ("train", "--data", boards, "--out", out, *SMALL)])
    return out


@pytest.fixture
def vqa(capsys):
    def vqa(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            run_command(main, [str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        document = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=stop.value.code, out=out, err=err, json=document)

    return vqa


@pytest.mark.slow
def test_attention_learns_the_boards_and_unseen_answers_count_as_wrong(vqa, model, tmp_path):
    result = vqa("evaluate", "--model", model, "--json", "--save-results", tmp_path / "r.json").json
    assert (result["accuracy"], result["questions"], result["images"]) == (0.8, 100, 20)
    saved = json.loads((tmp_path / "r.json").read_text())
    assert [entry["question_id"] for entry in saved] == list(range(321, 421))
    assert "4" not in json.loads((model / "model.json").read_text())["answers"]
    assert vqa("evaluate", "--model", model).out.split("\n")[1].split()[:2] == ["accuracy", "80.0"]


@pytest.mark.parametrize("flags", [("--hops", 0), ("--blind", "--question-model", "lstm")])
@pytest.mark.slow
def test_the_baselines_can_only_guess(vqa, boards, tmp_path, flags):
    trained = vqa("train", "--data", boards, "--out", tmp_path, *SMALL, *flags, "--json").json
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert rows[-1]["loss"] == pytest.approx(np.log(4), abs=0.08)
    assert trained["accuracy"] == max(row["accuracy"] for row in rows)
    again = vqa("evaluate", "--model", tmp_path, "--split", "val", "--json").json
    assert again["accuracy"] == trained["accuracy"]
    asking = ("ask", boards / "image0.png", "What colour is the cup?", "--model", tmp_path)
    assert vqa(*asking).out.split()[0] in COLOURS
    assert "no hops to draw" in vqa(*asking, "--picture", tmp_path / "a.png").err


@pytest.mark.slow
def test_ask_answers_and_its_attention_follows_the_things(vqa, model, tmp_path):
    board([3, 0, 1, 2], [0, 1, 2, 3]).save(tmp_path / "board.png")
    asking = ("ask", tmp_path / "board.png", "What colour is the odd hat?", "--model", model)
    reply = vqa(*asking, "--json", "--top", 9, "--picture", tmp_path / "hops.png")
    assert reply.json["answer"] == "blue"
    assert sum(reply.json["probabilities"].values()) == pytest.approx(1)
    mirrored = Answerer.load(model).ask(board([0, 3, 2, 1], [1, 0, 3, 2]), asking[2]).attention
    np.testing.assert_allclose(reply.json["attention"], mirrored[:, [1, 0, 3, 2]], atol=1e-5)
    assert mirrored.max() > 0.4
    assert "doesn't know 'odd'" in reply.err
    picture = Image.open(tmp_path / "hops.png")
    assert round(picture.width / picture.height) == 3


@pytest.mark.slow
def test_a_finished_run_is_left_alone_and_another_is_refused(vqa, boards, model):
    before = (model / "model.safetensors").stat().st_mtime_ns
    training = ("train", "--data", boards, "--out", model, *SMALL)
    assert "finished already" in vqa(*training).err
    assert "--hops: 2 there, 1 now" in vqa(*training, "--hops", 1).err
    assert (model / "model.safetensors").stat().st_mtime_ns == before


@pytest.mark.slow
def test_vqa_is_scored_by_consensus_and_its_test_split_is_only_answered(vqa, model, tmp_path):
    for number, split in enumerate(["val2014", "test2015"]):
        board(range(4), range(4)).save(tmp_path / f"COCO_{split}_{number:012d}.png")
        asked = {"image_id": number, "question": "What colour is the hat?", "question_id": 70}
        path = tmp_path / f"OpenEnded_mscoco_{split}_questions.json"
        path.write_text(json.dumps({"questions": [asked]}))
    people = [{"answer": answer} for answer in ["green", "Green."] + ["teal"] * 8]
    answers = {"annotations": [{"question_id": 70, "answers": people}]}
    (tmp_path / "mscoco_val2014_annotations.json").write_text(json.dumps(answers))

    scoring = ("evaluate", "--model", model, "--data", tmp_path)
    assert vqa(*scoring, "--split", "val", "--json").json["accuracy"] == pytest.approx(0.6)
    assert "VQA has ten" in vqa(*scoring, "--split", "val", "--wups").err
    assert "--save-results" in vqa(*scoring).err
    assert vqa(*scoring, "--save-results", tmp_path / "r.json").status == 0
    assert json.loads((tmp_path / "r.json").read_text()) == [{"question_id": 70, "answer": "green"}]


@pytest.mark.slow
def test_wups_is_reported_at_both_thresholds(vqa, model, monkeypatch):
    def wups(answer, truth, threshold):
        return 1 if answer == truth else 0.05 if threshold else 0.5

    monkeypatch.setattr(vqa_evaluate, "Wups", lambda: wups)
    result = vqa("evaluate", "--model", model, "--wups", "--json").json
    assert (result["WUPS_0.9"], result["WUPS_0.0"]) == pytest.approx((0.81, 0.9))


def test_an_interval_counts_images_and_not_questions():
    scores = np.repeat(np.arange(100) % 2, 9).astype(float)
    ends = vqa_evaluate.interval(scores, np.repeat(np.arange(100), 9).astype(str))
    assert ends == pytest.approx([0.5 - 1.96 * 0.05, 0.5 + 1.96 * 0.05], abs=0.015)


def test_the_first_format_still_opens_and_answers():
    answerer, image = Answerer.load(SAMPLE), board([2, 3, 1, 0], [1, 0, 3, 2])
    answers = [answerer.ask(image, f"what colour is the {thing}").text for thing in THINGS]
    assert answers == ["blue", "white", "green", "red"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "Upgrade SimNet"),
        ({"kind": "captioner"}, "needs 'stacked-attention'"),
        ({"answers": [1]}, 'damaged, in "answers"'),
        ({"answers": ["red"]}, "belongs to another model"),
        ({"vocabulary": "what"}, 'damaged, in "vocabulary"'),
        ({"encoder": {"name": "vgg", "weights": None, "width": 512}}, 'damaged, in "encoder"'),
        ({}, "no run.json that names its data"),
    ],
)
def test_a_model_that_cannot_be_used_is_explained(vqa, tmp_path, change, message):
    folder = shutil.copytree(SAMPLE, tmp_path / "model")
    description = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(description | change))
    reply = vqa("evaluate", "--model", folder)
    assert reply.status == 2
    assert message in reply.err


@pytest.mark.slow
def test_mistakes_end_with_a_message(vqa, boards, model):
    image = boards / "image0.png"
    for arguments, message in {
        (): "train, evaluate or ask",
        ("train", "--hops", -1): "--hops must be",
        ("ask", image, " ? ", "--model", model): "no words",
        ("ask", boards / "none.png", "what", "--model", model): "none.png can't be read",
        ("ask", image, "what", "--model", model, "--picture", image): "would replace the image",
        ("evaluate", "--model", boards): "holds no model",
        ("evaluate", "--model", model, "--encoder-weights", image): "holds the weights other",
    }.items():
        reply = vqa(*arguments)
        assert (reply.status, reply.out) == (2, "")
        assert message in reply.err


def test_help_needs_no_jax():
    code = (
        "import sys; sys.modules['jax'] = None; from simnet.vqa import main; main(['train', '-h'])"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--question-model" in shown.stdout
