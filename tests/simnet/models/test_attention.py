"""AT and TF layers: against their formulas, against PyTorch, and cached against teacher-forced."""

from functools import partial
from itertools import product

import jax
import numpy as np
import pytest

from data_tools.errors import InputError
from data_tools.text.batching import Capacity
from data_tools.text.vocabulary import (
    END,
    SPECIAL_WORDS,
    START,
    CaptionTable,
    Vocabulary,
)
from simnet.config.decoding import Decoding
from simnet.config.model import ModelConfig
from simnet.models.kernels.packing import pack
from simnet.models.weights import weights_of
from simnet.objectives.captioning import grouped_batches
from tests.simnet.models import plain
from tests.simnet.models.random_decoders import (
    FEATURES,
    REGIONS,
    WORDS,
    generator_of,
    random_batch,
    random_decoder,
    random_images,
)
from tests.simnet.models.test_decoder import assert_close, loss_and_gradients

Model = partial(ModelConfig, hidden_size=6)
MODELS = [
    Model("ST+AT"),
    Model("ST+AT+ST", conditioning="init-inject+merge", cell="gru"),
    Model("2TF", tie_weights=True),
    Model("TF+AT+MO", conditioning="par-inject", embedding_size=4),
    Model("ST+TF+CH"),
]


@jax.jit
def forced_logits(decoder, images, targets):
    packing = pack(targets, Capacity(targets.size, targets.size))
    return packing.by_caption(decoder.teacher_force(*decoder.start(images), packing)[1])


@pytest.mark.parametrize(
    ("config", "regions"),
    [*product(MODELS, [True]), (Model("TF"), False)],
    ids=lambda each: getattr(each, "layers", each),
)
def test_cached_steps_give_the_teacher_forced_logits(config, regions):
    """With three captions for each image, which share its regions."""
    decoder, (_, targets) = random_decoder(config, regions=regions), random_batch(12)
    images = random_images(4) if regions else random_images(4).vectors

    @jax.jit
    def stepwise(decoder):
        context, state = decoder.start(images, steps=targets.shape[1])
        state = jax.tree.map(lambda part: part.repeat(3, axis=0), state)
        inputs = np.pad(targets[:, :-1].clip(0), ((0, 0), (1, 0)), constant_values=START)
        return jax.lax.scan(partial(decoder.step, context), state, inputs.T)[1].swapaxes(0, 1)

    with jax.numpy_rank_promotion("raise"):
        found, forced = stepwise(decoder.for_search()), forced_logits(decoder, images, targets)
    assert_close(found[targets >= 0], forced[targets >= 0])


def test_soft_attention_follows_its_formula():
    config, images, (_, targets) = Model("ST+AT"), random_images(6), random_batch(6, steps=5)
    decoder = random_decoder(config)
    w = jax.tree.map(np.asarray, weights_of(decoder))

    def linear(name, x):
        return x @ w[f"{name}.kernel"] + w[f"{name}.bias"]

    h = np.asarray(plain.read(Model("ST"), w, images.vectors, targets)[0])
    v = linear("regions.linear", (images.regions - w["regions.mean"]) / w["regions.divisor"]).clip(
        0
    )
    v = (v - v.mean(2, keepdims=True)) / np.sqrt(v.var(2, keepdims=True) + 1e-5)
    v = v * w["regions.norm.scale"] + w["regions.norm.bias"]
    mixed = linear("hidden.1.key", v)[:, None] + linear("hidden.1.query", h)[:, :, None]
    alpha = np.asarray(jax.nn.softmax(np.tanh(mixed) @ w["hidden.1.score"]))
    top = h + jax.nn.sigmoid(linear("hidden.1.gate", h)) * linear("hidden.1.output", alpha @ v)

    maps = jax.jit(lambda: decoder.attention(*decoder.start(images), jax.numpy.asarray(targets)))()
    real = targets >= 0
    assert_close(maps[real], alpha[real])
    assert_close(forced_logits(decoder, images, targets)[real], linear("words", top)[real])


@pytest.mark.slow
def test_a_block_equals_pytorchs_own_decoder_layer():
    import torch

    from benchmarks.pytorch_transformer import Transformer

    decoder, images, (_, targets) = random_decoder(Model("TF")), random_images(6), random_batch(6)
    peer = Transformer(FEATURES, REGIONS[1], WORDS, 6, 1, 0.0).load(weights_of(decoder))
    block, stock = (
        peer.hidden[0],
        torch.nn.TransformerDecoderLayer(6, 2, 12, 0.0, batch_first=True, norm_first=True),
    )
    stock.norm1, stock.norm2, stock.norm3 = block.self_norm, block.image_norm, block.mlp_norm
    stock.linear1, stock.linear2 = block.mlp_input, block.mlp_output
    for attention, inputs, output in [
        (stock.self_attn, [block.self_input], block.self_output),
        (stock.multihead_attn, [block.image_query, block.image_input], block.image_output),
    ]:
        attention.in_proj_weight.data = torch.cat([each.weight for each in inputs])
        attention.in_proj_bias.data = torch.cat([each.bias for each in inputs])
        attention.out_proj = output

    vectors, regions = map(torch.tensor, images)
    words = torch.tensor(np.pad(targets[:, :-1].clip(0), ((0, 0), (1, 0)), constant_values=START))
    x = torch.cat([peer.project(vectors, regions)[0][:, None], peer.embedding(words)], 1)
    seen = peer.regions((regions - peer.regions_mean) / peer.regions_divisor)
    mask = torch.nn.Transformer.generate_square_subsequent_mask(x.shape[1])
    top = stock(4 * x + peer.positions[: x.shape[1]], seen, mask)[:, 1:]
    theirs = peer.words(peer.last_norm(top)).detach().numpy()
    assert_close(forced_logits(decoder, images, targets)[targets >= 0], theirs[targets >= 0])


@pytest.mark.slow
def test_a_transformers_gradients_equal_pytorchs():
    import torch

    from benchmarks.pytorch_transformer import Transformer

    decoder, images = random_decoder(Model("2TF")), random_images(4)
    targets = random_batch(12)[1].reshape(4, 3, -1)
    peer = Transformer(FEATURES, REGIONS[1], WORDS, 6, 2, 0.0).load(weights_of(decoder))
    total = (
        peer.loss(*map(torch.tensor, images), torch.tensor(targets).long()) * (targets >= 0).sum()
    )
    total.backward()
    theirs = {
        name: (tensor.grad.T if transposed else tensor.grad).numpy()
        for name, (tensor, transposed) in peer.named_like_ours().items()
        if tensor.requires_grad
    }
    loss, gradients = loss_and_gradients(decoder, images, targets)
    assert_close((loss, {name: gradients[name] for name in theirs}), (total.item(), theirs))


@pytest.mark.parametrize("layers", ["ST+AT", "2TF"])
def test_a_wide_beam_equals_exhaustive_search(layers):
    vocabulary, images = Vocabulary((*SPECIAL_WORDS, *"xyz")), random_images(3)
    decoder = random_decoder(Model(layers), words=len(vocabulary), scale=0.8)
    sequences = [words for n in (1, 2, 3) for words in product("xyz", repeat=n)]
    targets = vocabulary.encode(sequences, 3)
    logits = forced_logits(decoder, images, np.tile(targets, (3, 1)))
    generator = generator_of([decoder], vocabulary, 3)
    found = generator.generate([images], Decoding(n_best=48, length_penalty=0))

    for captions, odds in zip(
        found, np.split(np.asarray(jax.nn.log_softmax(logits)), 3), strict=True
    ):
        every = []
        for words, numbers, own in zip(sequences, targets, odds, strict=True):
            finished = len(words) < 3 or own[3, END] > own[3, 3:].max()
            steps = range(len(words) + finished)
            every.append((not finished, -own[steps, numbers[steps]].sum(), " ".join(words)))
        _, losses, texts = zip(*sorted(every), strict=True)
        assert tuple(caption.text for caption in captions) == texts
        np.testing.assert_allclose([-c.log_probability for c in captions], losses, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_grouped_batches_hold_each_caption_once_beside_its_own_image(seed):
    generator = np.random.default_rng(seed)
    counts = generator.integers(1, 3 + 3 * seed, 20)
    table = CaptionTable(np.arange(counts.sum())[:, None], np.cumsum([0, *counts]))
    batches = grouped_batches(table, size := 1 + 4 * seed, generator)
    captions = batches["targets"][..., 0]
    assert sorted(captions[captions >= 0]) == list(range(counts.sum()))
    owners = np.broadcast_to(batches["images"][..., None], captions.shape)
    np.testing.assert_array_equal(owners[captions >= 0], table.images[captions[captions >= 0]])
    assert captions[0].size <= size


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": "AT+ST"}, "needs a layer under it"),
        ({"layers": "CH+AT"}, "needs an ST or TF layer"),
        ({"layers": "ST+AT", "grid": 0}, "can't be 0"),
        ({"layers": "2TF", "conditioning": "init-inject"}, "sets a recurrent state"),
    ],
)
def test_layouts_that_cannot_work_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        ModelConfig(**settings)
