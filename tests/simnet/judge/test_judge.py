"""The two commands with their default objective: the judge, and the search that is chosen."""

import json
from dataclasses import replace

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

from data_tools.features.files import FeatureFile
from simnet import Captioner, Decoding, api
from simnet.config.commands import FinetuneConfig
from simnet.judge.part import heaviest
from simnet.parts.roles import Reranker
from simnet.saved.model_files import read_weights
from simnet.saved.models import read_model
from simnet.saved.recorded import configure
from simnet.stages.training_data import load_training_data
from simnet.stages.tuning import with_best_search
from simnet.stages.validation import Validator
from tests.toy import ANIMALS, COLOURS

RECIPE = {"hidden_size": 32, "batch_size": 42, "learning_rate": 0.02, "feature_dropout": 0}
JUDGING = RECIPE | {"learning_rate": 0.004, "epochs": 6, "head_size": 32}
CAPTIONS = [f"a {COLOURS[n % 3]} {ANIMALS[n % 4]} runs" for n in range(12)]


@pytest.fixture(scope="module")
def runs(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    api.pretrain(data=toy[1], features=toy[3], **JUDGING, out=folder / "first")
    # Too short for the decoder to name the picture without help.
    api.finetune(init=folder / "first", **RECIPE, epochs=2, out=folder / "second")
    return folder


def share_judged_rightly(folder, toy):
    model, unseen = read_model(folder), FeatureFile(toy[3]).read().values[72:]
    scores = model.parts["judge"].score(model.see(unseen), [CAPTIONS] * 24)
    return np.mean(scores.argmax(axis=1) == np.arange(72, 96) % 12)


def test_the_judge_finds_each_unseen_images_caption_and_its_control_does_not(runs, toy, tmp_path):
    api.pretrain(config=runs / "first/config.toml", shuffle_targets=True, out=tmp_path)
    assert (
        share_judged_rightly(tmp_path, toy) < 0.4 < 0.9 < share_judged_rightly(runs / "first", toy)
    )


def test_a_captions_score_does_not_depend_on_those_beside_it(runs, toy):
    model, features = read_model(runs / "first"), FeatureFile(toy[3]).read().values[:3]
    odd = ["", "zebra " * 300, CAPTIONS[1]]
    together = model.parts["judge"].score(model.see(features), [odd] * 3)
    alone = model.parts["judge"].score(model.see(features[1:2]), [odd[2:]])
    assert together[1, 2] == pytest.approx(alone[0, 0], rel=1e-4)
    assert together[1, :2].max() < 0.2 * together[1, 2]


def test_the_captioner_keeps_the_judge_and_no_caption(runs):
    before, after = (read_weights(runs / name) for name in ("first", "second"))
    judge = {name: array for name, array in before.items() if name.startswith("judge.")}
    np.testing.assert_equal({name: after[name] for name in judge}, judge)
    assert not np.array_equal(after["tower.embedding"], judge["judge.network.tower.embedding"])
    model = read_model(runs / "second")
    np.testing.assert_equal(
        model.parts["index"].arrays,
        read_model(runs / "first").parts["index"].shareable(True).arrays,
    )
    assert model.parts["judge"].phrases.users.min() >= 5
    assert model.parts["confidence"].config["evidence"] == ["index", "judge"]


def test_the_chosen_search_is_the_saved_one_and_beats_a_plain_beam(runs, simnet):
    result = json.loads((runs / "second/run.json").read_text())["result"]
    found = [api.evaluate(model=runs / "second", split="val", plain=p) for p in (True, False)]
    assert [each["CIDEr"] for each in found] == [result["unhelped"]["CIDEr"], result["CIDEr"]]
    assert result["CIDEr"] > result["unhelped"]["CIDEr"]
    output = simnet("finetune", "--out", runs / "second")[1]
    assert "index =" not in (runs / "second/README.md").read_text()
    assert f"--judge-weight {result['search']['judge_weight']:g} --beam-size 20" in output


def test_the_judge_alone_can_pick_the_right_caption_from_the_beam(runs, toy):
    captioner, features = Captioner.load(runs / "second"), FeatureFile(toy[3]).read().values[72:]

    def share_right(weight):
        decoding = Decoding(guidance=0, consensus=0, judge_weight=weight)
        found = captioner.caption_features(features, decoding)
        return np.mean([CAPTIONS[n % 12][2:-5] in best.text for n, (best,) in enumerate(found)])

    assert share_right(0) + 0.1 < share_right(1000)


class Misleading(Reranker):
    SEARCH_WEIGHTS, RERANKING_WEIGHT = ("judge_weight",), "judge_weight"

    def __init__(self, judge):
        self.judge = judge

    def rerank(self, images, captions, search):
        return -self.judge.rerank(images, captions, search)

    def shareable(self, is_read_by_decoder):
        return self


def test_a_reranker_that_misleads_gets_no_weight_unless_one_was_given(runs):
    config = configure(FinetuneConfig, {"config": runs / "second/config.toml"})
    model = replace(read_model(runs / "second"), search=config.search)
    model = model.with_parts(judge=Misleading(model.parts["judge"]))
    validator = Validator(config, load_training_data(config, "float32", model), "float32")
    assert with_best_search(model, validator, config.left_open).model.search.judge_weight == 0
    others = set(config.left_open) - {"judge_weight"}
    assert with_best_search(model, validator, others).model.search.judge_weight == 80


def test_a_report_shows_the_judges_predictions(runs, simnet, tmp_path):
    status, _, messages = simnet("report", runs / "first", "--out", tmp_path / "page.html")
    assert (status, "leaves it out" in messages) == (0, False)
    assert ", predicted 0." in (tmp_path / "page.html").read_text(encoding="utf-8")


@given(st.integers(0, 99), st.integers(1, 8))
def test_the_heaviest_phrases_are_kept(seed, most):
    dense = np.random.default_rng(seed).normal(size=(5, 7)).clip(0).astype("f4")
    numbers, weights = heaviest(scipy.sparse.csr_array(dense), most)
    np.testing.assert_equal(weights[:, :7], -np.sort(-dense)[:, :most])
    np.testing.assert_equal(
        np.take_along_axis(np.pad(dense, ((0, 0), (1, 0))), numbers, 1), weights
    )
