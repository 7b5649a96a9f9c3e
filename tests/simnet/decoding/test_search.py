from collections import Counter
from functools import cache, partial
from itertools import product
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

from data_tools.errors import InputError
from data_tools.text.vocabulary import END, SPECIAL_WORDS, Vocabulary
from simnet.config.decoding import Decoding, SearchConfig
from simnet.config.model import ModelConfig
from simnet.decoding.beam import BeamSearch
from simnet.decoding.sampling import narrowed
from simnet.models.tokenizers import SpecialIds
from simnet.models.weights import weights_of, with_weights
from simnet.retrieval.guidance import PhraseRule
from tests.simnet.models import plain
from tests.simnet.models.random_decoders import FEATURES, generator_of, random_batch, random_decoder

LENGTH = 3
VOCABULARY = Vocabulary((*SPECIAL_WORDS, "x", "y", "z"))
CONFIG = ModelConfig("2ST", 6, conditioning="pre-inject+par-inject+merge")
IMAGES = random_batch(5)[0]
SEQUENCES = [words for n in range(1, LENGTH + 1) for words in product("xyz", repeat=n)]


@cache
def tower(seed=0):
    return random_decoder(CONFIG, seed, len(VOCABULARY), scale=0.8)


def write(*towers, images=IMAGES, dangling=(), **decoding):
    generator = generator_of(towers, VOCABULARY, LENGTH, dangling=dangling)
    return generator.generate([images] * len(towers), Decoding(**decoding))


def next_word_odds(image, *towers):
    """For every sequence, the log probabilities at each position, by the plain form."""
    inputs = np.tile(image, (len(SEQUENCES), 1)), VOCABULARY.encode(SEQUENCES, LENGTH)
    read = jax.jit(plain.read, static_argnums=0)
    odds = [jax.nn.softmax(read(CONFIG, weights_of(each), *inputs)[1]) for each in towers]
    return dict(zip(SEQUENCES, np.log(np.mean(odds, axis=0)), strict=True))


def every_caption(image, *towers):
    for words, odds in next_word_odds(image, *towers).items():
        numbers = [VOCABULARY.words.index(word) for word in words]
        last = odds[len(words)]
        finished = len(words) < LENGTH or last[END] > last[3:].max()
        total = odds[range(len(words)), numbers].sum() + last[END] * finished
        yield " ".join(words), total, finished


@pytest.mark.parametrize(("penalty", "bonus", "members"), [(0, 0, 1), (1, 0, 1), (0.5, 0.8, 2)])
def test_a_wide_beam_equals_exhaustive_search(penalty, bonus, members):
    towers = [tower(seed) for seed in range(members)]
    found = write(*towers, n_best=48, length_penalty=penalty, word_bonus=bonus)

    def rank(caption):
        words = len(caption[0].split())
        return not caption[2], -(caption[1] + bonus * words) / (words + 1) ** penalty

    for image, captions in zip(IMAGES, found, strict=True):
        texts, totals, finished = zip(*sorted(every_caption(image, *towers), key=rank), strict=True)
        assert [(c.text, c.finished) for c in captions] == list(zip(texts, finished, strict=True))
        np.testing.assert_allclose([c.log_probability for c in captions], totals, atol=1e-4)


def test_a_beam_of_one_and_sampling_the_top_word_are_greedy():
    searched, sampled = write(tower(), beam_size=1), write(tower(), sample=True, top_k=1)
    for image, (found,), (drawn,) in zip(IMAGES, searched, sampled, strict=True):
        odds, words = next_word_odds(image, tower()), ()
        while len(words) < LENGTH:
            now = odds[(*words, "x")][len(words)]
            if words and now[END] > now[3:].max():
                break
            words += ("xyz"[now[3:].argmax()],)
        assert found.text == drawn.text == " ".join(words)
        assert found.log_probability == pytest.approx(drawn.log_probability, abs=1e-5)


def narrow_beam():
    vocabulary = Vocabulary((*SPECIAL_WORDS, *"abcdefgh"))
    model = random_decoder(ModelConfig("ST", 6), 3, scale=1.0)
    model = with_weights(model, {"words.bias": np.float32([2.5] + [0] * 10)})  # so captions end
    generator = generator_of([model], vocabulary, 12, SearchConfig(3, 0.0))
    return generator, model, vocabulary


@pytest.mark.slow
def test_a_narrow_beam_equals_pytorchs():
    import torch

    from benchmarks import pytorch_captioner

    generator, model, vocabulary = narrow_beam()
    images = 4 * random_batch(64)[0]
    peer = pytorch_captioner.Tower(FEATURES, len(vocabulary), 6, 1).load(weights_of(model)).eval()
    theirs = pytorch_captioner.beam_search(peer, torch.tensor(images), 3, 12)
    pairs = [
        (ours.text, " ".join(vocabulary.decode(words)))
        for (ours,), words in zip(generator.generate([images], Decoding()), theirs, strict=True)
        if len(ours.text.split()) < 12
    ]
    assert len(set(pairs)) > 3
    assert all(ours == peers for ours, peers in pairs)


def test_a_batch_that_is_halved_on_the_way_equals_small_ones():
    generator, _, _ = narrow_beam()
    images = 4 * random_batch(128)[0]

    def texts(images):
        return [[c.text for c in best] for best in generator.generate([images], Decoding(n_best=3))]

    whole = texts(images)
    steps = np.array([max(len(text.split()) for text in best) for best in whole])
    assert np.median(steps) < steps.max()  # so the second half has work left
    assert whole == [best for part in np.split(images, 4) for best in texts(part)]


def test_when_no_beam_ends_the_best_unfinished_caption_is_marked():
    bias = np.array(tower().words.bias[...])
    bias[END] = -50
    endless = with_weights(tower(), {"words.bias": bias})
    for (best,) in write(endless) + write(endless, sample=True):
        assert not best.finished
        assert len(best.text.split()) == LENGTH
        assert best.log_probability > -30


@pytest.mark.parametrize("decoding", [{"n_best": 3}, {"sample": True}])
def test_an_ensemble_of_one_model_twice_equals_that_model(decoding):
    alone, twice = write(tower(), **decoding), write(tower(), tower(), **decoding)
    for ones, others in zip(alone, twice, strict=True):
        assert [one.text for one in ones] == [other.text for other in others]
        assert ones[0].log_probability == pytest.approx(others[0].log_probability, abs=1e-5)


@pytest.mark.parametrize("temperature", [1.0, 2.0])
def test_sampling_follows_the_models_distribution(temperature):
    copies = np.tile(IMAGES[0], (100, 1))
    drawn = write(tower(), images=copies, sample=True, n_best=200, temperature=temperature)
    counts = Counter(caption.text for captions in drawn for caption in captions)
    expected = {}
    for words, odds in next_word_odds(IMAGES[0], tower()).items():
        odds = np.exp(odds.astype(np.float64) / temperature)
        odds[:, 1:3] = odds[0, END] = 0
        numbers = [*map(VOCABULARY.words.index, words), END][:LENGTH]
        chances = (odds / odds.sum(axis=1, keepdims=True))[range(len(numbers)), numbers]
        expected[" ".join(words)] = 20_000 * chances.prod()
    observed = [counts[text] for text in expected]
    assert sum(observed) == 20_000
    assert chisquare(observed, list(expected.values())).pvalue > 0.01


def test_samples_depend_on_the_seed_and_the_images_number_alone():
    generator = generator_of([tower()], VOCABULARY, LENGTH)

    def texts(seed, start=0):
        decoding = Decoding(sample=True, n_best=8, seed=seed)
        return [
            [c.text for c in each]
            for each in generator.generate([IMAGES[start:]], decoding, first_image=start)
        ]

    assert texts(0)[3:] == texts(0, start=3)
    assert texts(0) != texts(1)


@pytest.mark.parametrize(
    ("limits", "kept"),
    [
        ({"top_k": 2}, [1, 3]),
        ({"top_k": 99}, [0, 1, 2, 3]),
        ({"top_p": 0.0}, [1]),
        ({"top_p": 0.49}, [1]),
        ({"top_p": 0.81}, [0, 1, 3]),
        ({"top_k": 3, "top_p": 0.81}, [1, 3]),
    ],
)
def test_top_k_and_top_p_keep_the_likeliest_words(limits, kept):
    logits = narrowed(
        jax.numpy.log(np.array([[0.15, 0.5, 0.05, 0.3]])), Decoding(sample=True, **limits)
    )
    assert np.flatnonzero(np.isfinite(logits[0])).tolist() == kept


@pytest.mark.parametrize(
    "decoding",
    [
        {"beam_size": 0},
        {"beam_size": 10**9},
        {"top_k": 5},
        {"sample": True, "beam_size": 2},
        {"length_penalty": float("nan")},
    ],
)
def test_impossible_decoding_is_refused(decoding):
    with pytest.raises(InputError, match="--"):
        Decoding(**decoding)


def guided(length, config):
    rule = PhraseRule(length, config.repetition_penalty)
    return BeamSearch(SpecialIds(1, END, (1, 2)), length, config, (rule,))


@pytest.mark.parametrize("decoding", [{"n_best": 48}, {"sample": True, "n_best": 200}])
def test_no_search_ends_on_a_dangling_word(decoding):
    def last_words(**more):
        found = write(tower(), **decoding, **more)
        return {c.text[-1] for captions in found for c in captions}

    assert (last_words(), last_words(dangling="xz")) == (set("xyz"), {"y"})


def test_a_phrase_gets_its_bonus_once_when_it_is_whole():
    x, y, z = 3, 4, 5
    phrases = {(x,): 3.0, (z, y): 5.0, (y, y, y): 9.0}
    words = np.array([[[-1] * (4 - len(phrase)) + list(phrase) for phrase in phrases]] * 5)
    hints = (words, np.tile(np.float32(list(phrases.values())), (5, 1)))

    @jax.jit
    def search(model, hints):
        return guided(LENGTH, SearchConfig(18, 0.0))(model, *model.start(IMAGES), [hints], [None])

    def total(words, odds):
        numbers = [*map(VOCABULARY.words.index, words), END][:LENGTH]
        paid = [
            pay for p, pay in phrases.items() if "".join(VOCABULARY.decode(p)) in "".join(words)
        ]
        return odds[words][range(len(numbers)), numbers].sum() + sum(paid)

    # Two words allow 12 captions, so only the third step has to choose, and must keep the best.
    for image, found in zip(IMAGES, search(tower(), hints).ids.tolist(), strict=True):
        odds = next_word_odds(image, tower())
        best = sorted(SEQUENCES, key=partial(total, odds=odds), reverse=True)[:18]
        assert {tuple(VOCABULARY.decode(each)) for each in found} == set(best)


@pytest.mark.slow
def test_a_guided_search_never_loops_and_keeps_a_caption_that_has_ended():
    def step(context, state, last):  # x and y are likely at every step, and END never is
        return state, jax.numpy.tile(np.float32([-9, 0, 0, 5, 4, -20]), (len(last), 1))

    hints = jax.device_put((np.zeros((1, 1, 4), np.int32), np.zeros((1, 1), np.float32)))
    found = guided(8, SearchConfig(4, 0.0, 2.0))(
        SimpleNamespace(step=step), None, hints[1], [hints], [None]
    )
    assert found.finished[0].tolist()[::3] == [True, False]
    for words in map(VOCABULARY.decode, found.ids[0].tolist()):
        triples = list(zip(words, words[1:], words[2:], strict=False))
        assert len(set(triples)) == len(triples)


@pytest.mark.parametrize("decoding", [{"n_best": 13}, {"sample": True, "n_best": 5}])
def test_a_prefix_is_read_as_far_as_it_is_known_and_stands_as_typed(decoding):
    for image, captions in zip(IMAGES, write(tower(), prefix="My Y,", **decoding), strict=True):
        first = next_word_odds(image, tower())[("y",)][0, VOCABULARY.words.index("y")]
        expected = {
            "My Y," + text[1:]: total - first
            for text, total, _ in every_caption(image, tower())
            if text[0] == "y"
        }
        assert len(captions) == decoding["n_best"]
        for caption in captions:
            if len(caption.text.split()) <= LENGTH:  # a sample may draw an unlikely last END
                assert caption.log_probability == pytest.approx(expected[caption.text], abs=1e-4)
            assert caption.text in expected
    with pytest.raises(InputError, match="Shorten it"):
        write(tower(), prefix="x y z")


def test_a_repetition_penalty_keeps_synonyms_out_of_one_caption():
    x, y, z = 3, 4, 5
    hints = (np.tile([[[-1, -1, -1, x], [-1, -1, -1, y]]], (5, 1, 1)), np.full((5, 2), 20.0))
    synonyms = np.array([[2, 2]] * 3 + [[x, y], [y, x], [z, 2], [2, 2]])

    def best(penalty):
        search = guided(LENGTH, SearchConfig(2, 0.0, repetition_penalty=penalty))
        found = jax.jit(lambda *more: search(tower(), *tower().start(IMAGES), *more))(
            [hints], [synonyms]
        )
        return np.isin(found.ids, [x, y]).sum(axis=2).max(axis=1).tolist()

    assert min(best(0)) >= 2
    assert best(50) == [1] * 5
