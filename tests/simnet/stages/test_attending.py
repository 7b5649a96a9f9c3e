"""AT and TF layers through every stage. In the toy's regions, the vector says nothing."""

import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from data_tools.features.files import FeatureFile
from simnet import Captioner, InputError, api
from simnet.saved.model_files import read_weights
from tests.simnet.encoders.tiny_encoder import save_tiny_vit
from tests.simnet.training.test_devices import assert_same_run, devices
from tests.simnet.training.test_interruptions import kill, wait_for_a_save
from tests.toy import ANIMALS, COLOURS, TINY, run_process, start_process, with_regions


@pytest.fixture(scope="module")
def data(toy, tmp_path_factory):
    return with_regions(toy, tmp_path_factory.mktemp("regions"))


def named_rightly(rows):
    numbers = [int(row["image_id"][:3]) for row in rows]
    truth = [f"{COLOURS[n % 3]} {ANIMALS[n % 4]}" for n in numbers]
    return np.mean([words in row["caption"] for words, row in zip(truth, rows, strict=True)])


@pytest.mark.slow
def test_pretraining_self_critical_training_and_every_search_work(
    data, finetuned, simnet_json, tmp_path
):
    first, model = tmp_path / "pretrained", tmp_path / "model"
    simnet_json("pretrain", *data, *TINY, "--layers", "ST+AT+TF", "--out", first)
    flags = "--epochs", 25, "--self-critical-epochs", 1, "--guidance", 0.1, "--beam-size", 3
    simnet_json("finetune", "--init", first, *TINY, *flags, "--consensus", 0, "--out", model)
    for more in [(), ("--sample", "--top-k", 1), ("--model", finetuned)]:
        rows = simnet_json("evaluate", "--model", model, "--per-image", *more)["per_image"]
        assert named_rightly(rows) > 0.9, more

    captioner, found = Captioner.load(model), FeatureFile(data[3]).read(regions=True)
    (best,), _ = captioner.caption_features(found.values[:2], regions=found.regions[np.arange(2)])
    assert "red dog" in best.text
    with pytest.raises(InputError, match="attends to 4 regions that are 7 wide"):
        captioner.caption_features(found.values[:2])


@pytest.mark.slow
def test_a_killed_run_is_exact_and_four_devices_match_one(data, tmp_path):
    command = "finetune", "--from-scratch", *data, *TINY, "--layers", "ST+AT+TF", "--epochs", 4
    command += "--save-minutes", 0, "--optimizer", "sgd", "--learning-rate", 0.5, "--out"
    run_process(*command, tmp_path / "one")
    wait_for_a_save(process := start_process(*command, tmp_path / "killed"), tmp_path / "killed")
    kill(process)
    assert "Going on" in run_process(*command, tmp_path / "killed")[1]
    np.testing.assert_equal(read_weights(tmp_path / "killed"), read_weights(tmp_path / "one"))
    run_process(*command, tmp_path / "four", **devices(4))
    assert_same_run(tmp_path / "four", tmp_path / "one")


@pytest.mark.slow
def test_a_transformer_uses_the_vector_when_there_are_no_regions(toy, simnet_json, tmp_path):
    flags = "--layers", "TF", "--epochs", 15, "--out", tmp_path
    simnet_json("finetune", "--from-scratch", *toy, *TINY, *flags)
    rows = simnet_json("evaluate", "--model", tmp_path, "--per-image")["per_image"]
    assert named_rightly(rows) > 0.9


def test_regions_that_are_missing_or_of_another_grid_are_refused(toy, data, refusal, tmp_path):
    command = "finetune", "--from-scratch", "--layers", "ST+AT", "--out", tmp_path
    assert "extract --regions" in refusal(*command, *toy)
    assert "used as they are" in refusal(*command, *data, "--grid", 3)


@pytest.fixture
def spots(tmp_path):
    """Grey pictures with one coloured quarter. Returns the captions' file, and the quarters."""
    generator, quarters = np.random.default_rng(0), {}
    with (tmp_path / "captions.jsonl").open("w") as file:
        for number in range(120):
            pixels = generator.integers(118, 138, (24, 32, 3), np.uint8)
            row, column = quarters[name := f"{number}.png"] = generator.integers(2, size=2)
            pixels[12 * row :, 16 * column :][:12, :16] = 255 * (np.arange(3) == number % 3)
            Image.fromarray(pixels).save(tmp_path / name)
            caption = f"a {('red', 'green', 'blue')[number % 3]} spot"
            print(json.dumps({"image": name, "caption": caption}), file=file)
    return tmp_path / "captions.jsonl", quarters


@pytest.mark.slow
def test_from_a_vit_folder_to_maps_that_show_the_spot(spots, simnet, refusal, tmp_path):
    (data, quarters), model, page = spots, tmp_path / "model", tmp_path / "maps.html"
    source = {"data": data, "encoder": str(save_tiny_vit(tmp_path / "vit")), "grid": 2}
    assert api.extract(**source, out=tmp_path / "f.npz")["regions"] == [4, 16]
    settings = {"layers": "ST+AT", "hidden_size": 32, "batch_size": 16, "learning_rate": 0.01}
    settings |= {"feature_dropout": 0.3, "dropout": 0.1, "epochs": 20, "from_scratch": True}
    api.finetune(**source, **settings, out=model)

    hostile = shutil.copy(tmp_path / "0.png", tmp_path / "<img src=x>.png")
    pictures = [hostile, *(tmp_path / f"{number}.png" for number in range(1, 30))]
    status, output, _ = simnet("caption", "--model", model, *pictures, "--attention", page)
    assert (status, output.splitlines()[1].split("\t")[1]) == (0, "A green spot.")
    assert "<img src=x" not in page.read_text()
    masks = re.findall(r'base64,([^"]+)" alt="Attention for (?:red|green|blue)"', page.read_text())
    opacities = [np.array(Image.open(io.BytesIO(base64.b64decode(m))))[..., 3] for m in masks]
    clearest = [divmod(each.argmax(), 2) for each in opacities]
    hits = [found == tuple(quarters[f"{n}.png"]) for n, found in enumerate(clearest)]
    assert len(hits) == 30
    assert np.mean(hits) > 0.6  # of 0.25 by chance

    with (model / "steps.jsonl").open("a") as steps:
        steps.write('{"step": 9')  # as a kill leaves it
    assert simnet("report", model, "--out", page)[0] == 0
    assert "Attention for spot" in page.read_text()
    assert api.evaluate(model=model, features=tmp_path / "f.npz") == api.evaluate(model=model)
    api.extract(data=data, encoder=source["encoder"], out=tmp_path / "f.npz")
    assert "attends to 4 regions" in refusal(
        "evaluate", "--model", model, "--features", tmp_path / "f.npz"
    )

    tuned = tmp_path / "tuned"
    api.finetune(init=model, adapt=False, train_encoder=True, epochs=1, batch_size=16, out=tuned)
    assert Captioner.load(tuned).caption(pictures[2]) == "a blue spot"


def test_a_model_without_regions_has_no_attention_to_draw(refusal, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    assert "no attention" in refusal("caption", tmp_path, "--attention", tmp_path / "a.html")
