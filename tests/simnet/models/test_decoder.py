from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from data_tools.errors import InputError
from data_tools.text.batching import capacity_of
from data_tools.text.vocabulary import START
from simnet.config.model import DropoutConfig, HeadConfig, ModelConfig
from simnet.decoding.sampling import log_likelihood
from simnet.models.dropout import Dropout
from simnet.models.kernels import recurrence
from simnet.models.weights import weights_of, with_weights
from simnet.objectives.captioning import CaptionNetwork, caption_loss, cross_entropy
from simnet.objectives.paper import SimilarityHead
from simnet.objectives.towers import HeadSpec, SimilarityNetwork
from tests.simnet.models import plain
from tests.simnet.models.random_decoders import (
    FEATURES,
    WORDS,
    random_batch,
    random_decoder,
    randomised,
)

Model = partial(ModelConfig, hidden_size=6)
EVERYWHERE = "pre-inject+init-inject+par-inject+merge"
MODELS = [
    Model(conditioning="pre-inject+par-inject+merge", join="add", tie_weights=True),
    Model(),
    Model("2ST+CH+MO", cell="gru"),
    Model("ST+CH+ST", conditioning="init-inject"),
    Model("2ST", conditioning="par-inject", cell="gru", embedding_size=4),
    Model("ST+2MO", conditioning="merge"),
    Model("CH+ST", conditioning=EVERYWHERE, embedding_size=4),
    Model("ST+MO", conditioning=EVERYWHERE, join="add", image_activation="relu", cell="gru"),
]
NO_RATES = DropoutConfig(0.0, 0.0, 0.0)


@pytest.fixture(autouse=True)
def no_silent_broadcasting():
    with jax.numpy_rank_promotion("raise"):
        yield


def name_of(config):
    return f"{config.layers} {config.cell} {config.conditioning}"


def loss_and_gradients(tower, features, targets, dropout=NO_RATES, seeds=None):
    seeds = np.arange(len(targets), dtype=np.uint32) if seeds is None else seeds
    batch, room = (
        {"images": features, "targets": targets, "seeds": seeds},
        capacity_of(targets[None]),
    )

    def loss(weights, batch):
        return caption_loss(
            "cross-entropy",
            dropout,
            0,
            CaptionNetwork(with_weights(tower, weights), START),
            batch,
            room,
        )[0]

    return jax.jit(jax.value_and_grad(loss))(weights_of(tower), batch)


def assert_close(ours, theirs, tolerance=2e-4):
    for (path, a), b in zip(jax.tree.leaves_with_path(ours), jax.tree.leaves(theirs), strict=True):
        assert np.abs(b).max() > 0, path
        np.testing.assert_allclose(a, b, atol=tolerance * np.abs(b).max(), err_msg=str(path))


def plain_loss_and_gradients(tower, features, targets):
    def loss(weights):
        return plain.losses(tower.config, weights, features, targets).sum()

    return jax.jit(jax.value_and_grad(loss))(weights_of(tower))


@pytest.mark.parametrize("config", MODELS, ids=name_of)
def test_values_and_gradients_equal_the_plain_form(config):
    inputs = random_decoder(config), *random_batch(13)
    assert_close(loss_and_gradients(*inputs), plain_loss_and_gradients(*inputs))


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.slow
def test_shrinking_bands_and_the_accelerators_one_band_equal_the_plain_form(backend, monkeypatch):
    monkeypatch.setattr(recurrence.jax, "default_backend", lambda: backend)
    inputs = random_decoder(Model()), *random_batch(101)
    assert_close(loss_and_gradients(*inputs), plain_loss_and_gradients(*inputs))


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.slow
def test_values_and_gradients_equal_pytorchs(cell):
    import torch

    from benchmarks import pytorch_captioner

    tower, (features, targets) = random_decoder(Model("2ST", cell=cell)), random_batch(13)
    peer = pytorch_captioner.Tower(
        FEATURES, WORDS, 6, 2, 0.0, getattr(torch.nn, cell.upper())
    ).load(weights_of(tower))
    total = peer.loss(torch.tensor(features), torch.tensor(targets.T).long()) * (targets >= 0).sum()
    total.backward()
    theirs = {
        name: (tensor.grad.T if transposed else tensor.grad).numpy()
        for name, (tensor, transposed) in peer.named_like_ours().items()
        if tensor.requires_grad
    }
    loss, gradients = loss_and_gradients(tower, features, targets)
    assert_close((loss, {name: gradients[name] for name in theirs}), (total.item(), theirs))


@pytest.mark.parametrize("config", MODELS, ids=name_of)
def test_stepwise_decoding_equals_the_teacher_forced_pass(config):
    tower, (features, targets) = random_decoder(config), random_batch(13)

    @jax.jit
    def both(tower, features, targets):
        stepwise = log_likelihood(tower.for_search(), *tower.start(features), targets, START)
        return -stepwise, plain.losses(config, weights_of(tower), features, targets)

    assert_close(*both(tower, features, targets))


@pytest.mark.parametrize("conditioning", ["merge", "pre-inject", "init-inject", "par-inject"])
def test_only_merges_recurrent_state_never_depends_on_the_image(conditioning):
    tower = random_decoder(Model("2ST", conditioning=conditioning))

    @jax.jit
    def two_steps(features):
        context, state = tower.start(features)
        for word in (START, 5):
            state, logits = tower.step(context, state, jnp.full(2, word))
        return jnp.hstack(jax.tree.leaves(state)), logits

    states, logits = two_steps(random_batch(2)[0])
    assert np.array_equal(*states) == (conditioning == "merge")
    assert not np.allclose(*logits)


@pytest.mark.parametrize("reading", ["words", "hidden"])
def test_the_similarity_network_equals_its_formula(reading):
    config, generator = Model("ST+MO"), np.random.default_rng(0)
    cos, psi = generator.random(6, np.float32), generator.random((6, 7), np.float32)
    spec = HeadSpec(6, cos, psi, HeadConfig(reading, 4))
    tower = random_decoder(config)
    network = randomised(
        lambda: SimilarityNetwork(
            tower, SimilarityHead(spec, nnx.Rngs(0)), START, reading == "words"
        )
    )
    features, targets = random_batch(12)

    def ours(weights):
        batch = {"images": features.reshape(6, 2, -1), "cos": cos, "psi": psi, "pair": np.arange(6)}
        batch["targets"], own = (
            jnp.asarray(targets.reshape(6, 2, -1)),
            with_weights(network, weights),
        )
        return own.head.predict(own.pairs(batch, capacity_of(targets[None])))

    def formula(weights):
        own = {name.removeprefix("tower."): array for name, array in weights.items()}
        top, logits = plain.read(config, own, features, targets)
        values = jax.nn.softmax(logits) @ own["embedding"] if reading == "words" else top
        real = (targets >= 0)[:, :, None]
        r = ((values * real).sum(1) / np.maximum(real.sum(1), 1)).reshape(6, -1)
        standard = (cos - own["head.cos_mean"]) / own["head.cos_deviation"]
        o1 = jax.nn.sigmoid(plain.dense(own, "head.hidden", jnp.hstack([standard[:, None], r])))
        return jax.nn.sigmoid(plain.dense(own, "head.output", o1 - 0.5))

    (loss, gradients), (plain_loss, plain_gradients) = (
        jax.jit(jax.value_and_grad(lambda w, f=f: jnp.square(f(w) - psi).sum()))(
            weights_of(network)
        )
        for f in (ours, formula)
    )
    untrained = {name for name, gradient in gradients.items() if not gradient.any()}
    output_head = {name for name in gradients if name.startswith(("tower.output", "tower.words"))}
    assert untrained == (output_head if reading == "hidden" else set())
    trained = sorted(gradients.keys() - untrained)
    assert_close(
        [loss, *map(gradients.get, trained)], [plain_loss, *map(plain_gradients.get, trained)]
    )


@pytest.mark.slow
def test_bfloat16_products_keep_float32_gradients_close_to_the_exact_ones():
    batch = random_batch(13)
    exact = loss_and_gradients(random_decoder(Model("2ST")), *batch)
    rough = loss_and_gradients(random_decoder(Model("2ST"), precision="bfloat16"), *batch)
    assert {leaf.dtype for leaf in jax.tree.leaves(rough)} == {np.dtype(np.float32)}
    assert rough[0] != exact[0]
    assert_close(rough, exact, tolerance=0.05)


@pytest.mark.slow
def test_dropout_follows_each_rows_seed_wherever_the_row_is():
    tower, (features, targets) = random_decoder(Model("2ST+MO")), random_batch(13)
    rates, seeds = DropoutConfig(0.3, 0.3, 0.3), np.arange(13, dtype=np.uint32)
    noisy = loss_and_gradients(tower, features, targets, rates, seeds)
    assert_close(
        loss_and_gradients(tower, features[::-1], targets[::-1], rates, seeds[::-1]), noisy
    )
    quiet = plain.losses(tower.config, weights_of(tower), features, targets).sum()
    assert abs(noisy[0] - quiet) > 0.1


def test_dropout_masks_have_their_rate_and_no_pattern():
    noise = Dropout(NO_RATES, jnp.arange(500, dtype=jnp.uint32))
    first, second = (np.asarray(noise.fork(n).drop(jnp.ones((500, 400)), 0.3)) for n in (0, 1))
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    for a, b in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01


def test_layouts_have_one_spelling():
    assert ModelConfig(" st + ST+ch+1MO").layers == "2ST+CH+MO"
    assert ModelConfig(conditioning="merge+Pre-Inject").conditioning == "pre-inject+merge"


@pytest.mark.parametrize(
    "layers",
    ["", "CH", "MO+ST", "ST+", "0ST", "17ST", "9" * 5000 + "ST", "L-STM"],
    ids=lambda text: text[:8],
)
def test_impossible_layouts_are_refused(layers):
    with pytest.raises(InputError, match="--layers"):
        ModelConfig(layers)


@pytest.mark.slow
def test_label_smoothing_equals_pytorchs():
    import torch

    logits = torch.randn(7, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    targets = np.arange(7) % 5
    theirs = torch.nn.functional.cross_entropy(logits, torch.tensor(targets), label_smoothing=0.2)
    theirs.backward()
    ours = jax.value_and_grad(lambda x: cross_entropy(x, targets, 0.2).mean())(
        logits.detach().numpy()
    )
    assert_close(ours, (theirs.item(), logits.grad.numpy()))
