"""`simnet export`: a working copy that discloses nothing of single training images."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import ModelCard
from PIL import Image

from data_tools.features.files import FeatureFile, Features, write_features
from data_tools.quadruples.clustering import unit_length
from data_tools.text.vocabulary import TextConfig
from simnet import Captioner, SimilarityModel, api
from simnet.models.tokenizers import ImageCaptions
from simnet.parts.roles import TrainingSet
from simnet.retrieval.distilled import DistilledIndex
from simnet.retrieval.text_projection import TextProjection
from simnet.saved.model_files import read_weights
from simnet.saved.models import read_model
from tests.simnet.encoders.tiny_encoder import save_tiny_vit
from tests.toy import COLOURS, TINY, write_toy

SAMPLES = Path(__file__).parents[1] / "formats"
SECRET = "erika mustermann has diabetes"


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A decoder that reads an index, on data in which two training images have a secret."""
    folder = tmp_path_factory.mktemp("private")
    _, table, _, features = write_toy(folder / "data", images=192)
    table.write_text(table.read_text() + f"000.jpg,train,{SECRET}\n001.jpg,train,{SECRET}\n")
    toy = FeatureFile(features).read()
    own = np.random.default_rng(1).normal(0, 0.15, (192, 100))  # so that each photograph stands out
    write_features(features, Features(toy.names, np.hstack([toy.values, own], dtype="f4")))
    api.pretrain(objective="embedding", data=table, features=features, out=folder / "first")
    recipe = {"hidden_size": 32, "batch_size": 42, "learning_rate": 0.02, "beam_size": 3}
    api.finetune(init=folder / "first", **recipe, epochs=4, index="learned", out=folder / "run")
    return folder


def phrases_of(index):
    return {" ".join(index.vocabulary.decode(row[row >= 0])) for row in index.phrases.listed.words}


def test_the_copy_works_and_holds_no_caption_vector_path_or_rare_phrase(private, tmp_path):
    result = api.export(model=private / "run", out=tmp_path)
    assert result["rare_words"] == sorted(SECRET.split())
    assert result["after"]["CIDEr"] > 0.9 * result["before"]["CIDEr"]
    data = {"data": private / "data/captions.csv", "features": private / "data/features.npz"}
    scores = api.evaluate(model=tmp_path, **data, split="val")
    assert (scores["CIDEr"], scores["seen_in_training"]) == (result["after"]["CIDEr"], 0)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.eval_results[-1].metric_value == pytest.approx(100 * scores["CIDEr"], abs=0.05)

    own, shared = (read_model(each).parts["index"] for each in (private / "run", tmp_path))
    assert SECRET in phrases_of(own)
    assert "red dog runs" in phrases_of(shared)
    assert not {word for phrase in phrases_of(shared) for word in phrase.split()} & {
        *SECRET.split()
    }
    assert not set(shared.vocabulary.words) & {*SECRET.split()}

    features = FeatureFile(data["features"]).read().values[:96]
    # The embedding keeps little but each image's class, so even a mean lies near its members.
    views = (features, 0.95), (features - features.mean(axis=0), 0.95), (own.look(features), 0.999)
    for name, array in read_weights(tmp_path).items():
        assert "captions" not in name
        for view, limit in views:
            for rows in (array, array.T) if array.ndim == 2 else ():
                if rows.shape[1] == view.shape[1]:
                    assert (unit_length(rows) @ unit_length(view).T).max() < limit, name
    for file in tmp_path.iterdir():
        assert str(private).encode() not in file.read_bytes()


def test_a_pretrained_copy_can_be_fine_tuned_and_exported_again(private, tmp_path):
    api.export(model=private / "first", out=tmp_path / "first")
    data = {"data": private / "data/captions.csv", "features": private / "data/features.npz"}
    recipe = {"hidden_size": 32, "batch_size": 42, "learning_rate": 0.02, "beam_size": 3}
    result = api.finetune(init=tmp_path / "first", **data, **recipe, epochs=4, out=tmp_path / "run")
    again = api.export(model=tmp_path / "run", out=tmp_path / "again")
    assert again["after"]["CIDEr"] == result["CIDEr"] > 3


def test_a_distilled_index_has_no_phrase_of_fewer_than_five_images():
    texts = [["a dog", *[SECRET] * (n < 4), *["one cat"] * (n < 5)] for n in range(40)]
    captions = ImageCaptions(texts, [list(map(str.split, image)) for image in texts])
    features = np.random.default_rng(0).random((40, 8), "f4")
    index = DistilledIndex.fit(TrainingSet(features, features, captions, TextConfig(min_count=1)))
    assert phrases_of(index) == {"a", "dog", "a dog", "one", "cat", "one cat"}


def test_a_shared_text_projection_has_no_sentences_own_vector():
    sentences = unit_length(np.random.default_rng(0).normal(size=(60, 300)))
    own = TextProjection.fit(np.zeros((2, 300), "f4"), sentences, None)
    shared = own.shareable(is_read_by_decoder=False)
    nearest = [(unit_length(p.arrays["prototypes"]) @ sentences.T).max() for p in (own, shared)]
    assert nearest[1] < 0.7 < 0.99 < nearest[0]
    np.testing.assert_equal(shared.shareable(False).arrays["members"], shared.arrays["members"])


@pytest.mark.parametrize("name", ["learned-memory-1", "distilled-memory-1", "captioner-2", "vqa-1"])
def test_stored_models_are_exported_without_their_data(name, tmp_path):
    for file in (SAMPLES / name).glob("model.*"):
        shutil.copy(file, tmp_path)
    assert api.export(model=tmp_path, out=tmp_path / "copy")["after"] is None
    arrays = read_weights(tmp_path / "copy")
    assert not {"index.keys", "index.captions.words", "confidence.prototypes"} & arrays.keys()
    if name != "vqa-1":
        features = FeatureFile(SAMPLES / "toy/features.npz").read().values
        vectors = SimilarityModel.load(tmp_path / "copy").embed_features(features)
        assert (vectors[:12] @ vectors[12:24].T).argmax(axis=1).tolist() == list(range(12))


def test_it_writes_only_into_a_new_folder_or_over_its_own_copy(refusal, simnet, tmp_path):
    command = "export", SAMPLES / "distilled-memory-1", "--out", tmp_path
    assert [simnet(*command)[0] for _ in range(2)] == [0, 0]
    (tmp_path / "README.md").write_text("With my own terms")
    assert "can't show that it wrote it" in refusal(*command)
    (tmp_path / "notes.txt").touch()
    assert "is no earlier export" in refusal(*command)


@pytest.mark.slow
def test_an_encoder_in_a_local_folder_goes_with_the_copy(simnet_json, tmp_path):
    rows = [f"{number}.png,a {COLOURS[number % 3]} square" for number in range(30)]
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    for number in range(30):
        picture = Image.new("RGB", (30, 30), COLOURS[number % 3])
        picture.paste((8 * number, 99, 99), (0, 0, 9, 9))
        picture.save(tmp_path / f"{number}.png")
    flags = "--data", tmp_path, "--encoder", save_tiny_vit(tmp_path / "vit"), *TINY, "--epochs", 2
    simnet_json("finetune", "--from-scratch", *flags, "--out", tmp_path / "run")
    expected = list(Captioner.load(tmp_path / "run").stream([tmp_path / "1.png"]))
    simnet_json("export", tmp_path / "run", "--out", tmp_path / "copy")
    shutil.rmtree(tmp_path / "vit")
    moved = (tmp_path / "copy").rename(tmp_path / "moved")
    assert list(Captioner.load(moved).stream([tmp_path / "1.png"])) == expected
    assert json.loads((moved / "model.json").read_text())["encoder"]["name"] == "./encoder"
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in moved.rglob("*.*"))
