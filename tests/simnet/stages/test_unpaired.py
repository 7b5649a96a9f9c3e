"""--text, with SigLIP's published weights."""

from itertools import product

import numpy as np
import pytest
from sklearn.datasets import load_sample_images

from data_tools.features.files import FeatureFile, Features, write_features
from simnet import Captioner, SimilarityModel, api
from simnet.encoders.text import TextEncoder
from simnet.saved.model_files import read_weights
from simnet.stages.unpaired import embed_groups

SUBJECTS = ("orange flower", "chinese temple", "black dog", "red bus")
WORDINGS = [" ".join(each) for each in product(("a", "the"), ("", "large"), ("{}", "{} outside"))]
SMALL = "--hidden-size", 32, "--batch-size", 8, "--learning-rate", 0.02, "--min-count", 1


@pytest.fixture
def sentences(tmp_path):
    lines = (wording.format(subject) for subject, wording in product(SUBJECTS, WORDINGS))
    (path := tmp_path / "sentences.txt").write_text("\n".join(lines))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("name", ["siglip", "siglip2"])
def test_the_text_encoder_equals_that_of_transformers(name):
    import torch
    import transformers

    texts = [
        "a man, riding a (big) horse's back - fast!",
        "zoë's café costs 3.5 €",
        "word " * 90 + "end",
    ]
    ours = TextEncoder(name, None, "float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(ours.spec.repo)
    ids = tokenizer(texts, padding="max_length", max_length=64, truncation=True)["input_ids"]
    np.testing.assert_array_equal(ours.tokenize(texts), ids)
    with torch.no_grad():
        model = transformers.AutoModel.from_pretrained(ours.spec.repo).text_model
        theirs = model(torch.tensor(ids)).pooler_output.numpy()
    assert np.linalg.norm(ours.embed(texts) - theirs) < 1e-4 * np.linalg.norm(theirs)


@pytest.mark.slow
def test_sentences_alone_give_a_captioner_for_photographs(sentences, simnet, refusal, tmp_path):
    first, model, photos = tmp_path / "first", tmp_path / "model", load_sample_images().filenames
    status, _, messages = simnet("pretrain", "--text", sentences, *SMALL, "--out", first)
    assert (status, "Encoding 32 captions" in messages) == (0, True)
    status, _, messages = simnet(
        "finetune", "--init", first, *SMALL, "--epochs", 20, "--out", model
    )
    assert (status, "Encoding" in messages) == (0, False)
    np.testing.assert_equal(
        *(read_weights(each)["text-projection.prototypes"] for each in (first, model))
    )

    temple, flower = Captioner.load(model).caption(photos)
    assert ("temple" in temple, "flower" in flower) == (True, True)
    similarities = SimilarityModel.load(model).similarity(photos, photos)
    assert similarities[0, 1] < 0.5 * similarities[0, 0]
    assert "text alone" in refusal("evaluate", "--model", model)


def test_a_group_is_read_whole_and_lies_where_single_captions_do():
    def embed(texts):
        """The last number stands for what long texts have in common."""
        return np.array([[t.count("dog"), t.count("cat"), " " in t] for t in texts], "f4")

    dog, cat, *groups = embed_groups(embed, [["dog"], ["cat"], ["dog", "cat"], ["cat", "dog"]])
    np.testing.assert_equal([dog, cat], np.eye(3)[:2])
    np.testing.assert_allclose(groups, [[0.5, 0.5, 0]] * 2, atol=1e-6)


def test_what_text_cannot_serve_is_refused_before_any_download(sentences, toy, refusal, tmp_path):
    command = "finetune", "--text", sentences, "--out", tmp_path / "out"
    assert "no text side" in refusal(*command, "--from-scratch", "--encoder", "resnet50")
    assert "Add --encoder" in refusal(*command, "--from-scratch", *toy)
    assert "an AT layer" in refusal(*command, "--from-scratch", "--layers", "ST+AT")
    assert "--train-encoder" in refusal(*command, "--from-scratch", "--train-encoder")
    rows = np.random.default_rng(0).random((96, 768), "f4")
    write_features(tmp_path / "siglip.npz", Features(FeatureFile(toy[3]).names, rows, "siglip"))
    api.pretrain(objective="embedding", data=toy[1], features=tmp_path / "siglip.npz", out=tmp_path)
    assert "trained without --text" in refusal(*command, "--init", tmp_path)
