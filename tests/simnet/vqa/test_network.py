import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import expit, softmax

from data_tools.text.batching import Capacity
from data_tools.text.vocabulary import END, NO_WORD, START
from simnet.vqa.config import AttentionConfig
from simnet.vqa.network import StackedAttention

QUESTIONS = {(0, 0): [3, 4, 5, 6], (0, 1): [7], (1, 0): [5, 3], (1, 1): [], (1, 2): [6, 6, 4]}
FEATURES = np.random.default_rng(0).normal(size=(2, 4, 6)).astype(np.float16)
WORDS = np.full((2, 3, 5), NO_WORD)
for place, words in QUESTIONS.items():
    WORDS[place][: len(words) + 1] = [*words, END]


def build(**shape):
    """With random biases and statistics, so that none can be left out unnoticed."""
    config = AttentionConfig(hidden_size=10, embedding_size=5, attention_size=7, **shape)
    graph, state = nnx.split(nnx.eval_shape(lambda: StackedAttention(config, 6, 8, 9, nnx.Rngs(0))))
    generator = np.random.default_rng(1)
    return graph, jax.tree.map(lambda x: generator.normal(0, 0.7, x.shape).astype("f4"), state)


def dense(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def by_the_paper(weights, features, words):
    """One question about one image, in NumPy loops."""
    vectors = weights["embedding"][[START, *words]]
    if lstm := weights["question"].get("layer"):
        u = memory = np.zeros(10)
        for vector in vectors:
            i, f, g, o = np.split(dense(lstm["input"], vector) + u @ lstm["recurrent"], 4)
            memory = expit(f) * memory + expit(i) * np.tanh(g)
            u = expit(o) * np.tanh(memory)
    else:
        u = np.zeros(0)
        for extra, window in weights["question"]["windows"].items():
            spans = [[max(t - back, 0) for back in range(extra + 1)] for t in range(len(vectors))]
            responses = [np.tanh(dense(window, vectors[span].ravel())) for span in spans]
            u = np.append(u, np.max(responses, axis=0))
    attention = []
    if "image" in weights:
        standard = (features - weights["feature_mean"]) / weights["feature_deviation"]
        v = np.tanh(dense(weights["image"], standard))
        for hop in weights.get("hops", {}).values():
            h = np.tanh(v @ hop["region"] + dense(hop["query"], u))
            attention.append(softmax(h @ hop["score"]))
            u = u + attention[-1] @ v
        if not attention:
            u = u + v.mean(axis=0)
    return dense(weights["answers"], u), attention


@pytest.mark.parametrize(
    ("shape", "hops"),
    [
        ({"question_model": "lstm", "hops": 3}, 3),
        ({"question_model": "cnn", "hops": 1}, 1),
        ({"hops": 0}, 0),
        ({"blind": True}, 0),
    ],
)
def test_a_padded_batch_equals_the_papers_equations(shape, hops):
    graph, state = build(**shape)
    reply = jax.jit(lambda s, *batch: nnx.merge(graph, s)(*batch, Capacity(32, 16)))(
        state, FEATURES, WORDS
    )
    assert len(reply.attention) == hops
    assert np.isfinite(reply.logits).all()
    for place, words in QUESTIONS.items():
        logits, attention = by_the_paper(nnx.to_pure_dict(state), FEATURES[place[0]], words)
        np.testing.assert_allclose(np.asarray(reply.logits)[place], logits, atol=1e-4)
        for found, expected in zip(reply.attention, attention, strict=True):
            np.testing.assert_allclose(np.asarray(found)[place], expected, atol=1e-5)
