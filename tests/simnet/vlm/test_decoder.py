from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_tools.features.regions import ImageFeatures
from data_tools.text.batching import capacity_of
from simnet import Captioner
from simnet.config.decoding import Decoding
from simnet.config.model import CAPTION_PROMPT
from simnet.decoding.sampling import Likelihood
from simnet.encoders.streaming import encode_each
from simnet.models.base import Forcing
from simnet.models.vlm import decoder as vlm_decoder
from simnet.models.weights import own_weights, with_weights
from simnet.objectives.captioning import cross_entropy
from simnet.saved.features import checkpoint_for
from simnet.saved.models import read_model
from tests.simnet.vlm.tiny_vlm import save_tiny_vlm

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
CAPTION = "A red dog, with no sky."
# The largest logit before each token of CAPTION, by `transformers`. A slow test checks them.
OF_TRANSFORMERS = [8.8242, 11.1816, 9.3746, 13.4039, 8.7008, 7.8324, 11.6042, 9.371, 9.8198]


def our_logits(folder, picture, caption=CAPTION):
    model = read_model(Path(folder))
    encoder = checkpoint_for(model, None).load("float32")
    (features,) = encode_each(encoder, [picture], grid=model.grid)
    targets = np.array([[*model.tokenizer.encode(caption), model.tokenizer.end]])
    start, room = model.tokenizer.start, capacity_of(targets)
    read = jax.jit(lambda decoder, *given: decoder.read(given[0], Forcing(given[1], start, room)))
    images = jax.tree.map(lambda part: part[None], features)
    return np.asarray(read(model.decoder("float32"), images, targets).logits[: targets.size])


def load_in_transformers(folder, **options):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    model = AutoModelForImageTextToText.from_pretrained(folder, **options)
    return model, AutoProcessor.from_pretrained(folder)


def inputs_of(processor, picture, prompt=CAPTION_PROMPT, answer="", **options):
    content = [{"type": "image"}, {"type": "text", "text": prompt}]
    turn = [{"role": "user", "content": content}]
    chat = processor.apply_chat_template(turn, add_generation_prompt=True)
    return processor(text=chat + answer, images=Image.open(picture), return_tensors="pt", **options)


def their_logits(folder, picture, count, prompt=CAPTION_PROMPT, **options):
    model, processor = load_in_transformers(folder, dtype="float32")
    inputs = inputs_of(processor, picture, prompt, f" {CAPTION}", **options)
    return model(**inputs).logits[0, -count:].detach().numpy()


def test_logits_are_those_that_transformers_gave(base, colours):
    found = our_logits(base, colours / "images/00.png")
    np.testing.assert_allclose(found.max(axis=1), OF_TRANSFORMERS, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("tied", "picture"), [(False, "00.png"), (True, "04.png")])
def test_a_tiny_model_agrees_with_transformers(colours, tmp_path, tied, picture):
    base, picture = save_tiny_vlm(tmp_path, tied), colours / "images" / picture
    ours = our_logits(base, picture)
    theirs = their_logits(base, picture, len(ours), do_image_splitting=False)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    if not tied:
        np.testing.assert_allclose(theirs.max(axis=1), OF_TRANSFORMERS, atol=1e-3)


@pytest.mark.slow
def test_smolvlm_agrees_with_transformers(shared, tmp_path):
    picture = tmp_path / "wide.jpg"
    Image.open(shared / "data/coco_sample/images/000000000025.jpg").resize((333, 200)).save(picture)
    ours = our_logits(SMOLVLM, picture)
    theirs = their_logits(SMOLVLM, picture, len(ours), do_image_splitting=False)
    assert np.abs(ours - theirs).max() < 1e-3


@pytest.mark.slow
def test_transformers_gives_the_same_logits_and_captions_from_an_export(
    tuned, colours, tmp_path, simnet, capsys, monkeypatch
):
    assert simnet("export", tuned, "--format", "transformers", "--out", tmp_path / "copy")[0] == 0
    picture = colours / "images/31.png"
    ours = our_logits(tuned, picture)
    theirs = their_logits(tmp_path / "copy", picture, len(ours), prompt="Say.")
    np.testing.assert_allclose(ours, theirs, atol=1e-3)

    card = (tmp_path / "copy/README.md").read_text().splitlines()
    program = "\n".join(line[4:] for line in card[: card.index("## Recipe")] if line[:4] == "    ")
    monkeypatch.chdir(tmp_path)
    Image.open(picture).save("photo.jpg")
    capsys.readouterr()
    exec(program.replace("OWNER/NAME", "copy"))
    assert capsys.readouterr().out.strip() == Captioner.load(tuned).caption("photo.jpg")


@pytest.mark.parametrize("most_tokens_kept", [1024, 0])
def test_shared_prompts_give_the_loss_and_gradient_of_single_steps(
    base, monkeypatch, most_tokens_kept
):
    monkeypatch.setattr(vlm_decoder, "_MOST_TOKENS_KEPT", most_tokens_kept)
    model, random = read_model(base), np.random.default_rng(0)
    model = replace(model, shape=replace(model.shape, lora_rank=2, prompt="Say."))
    decoder, start = model.new_decoder(0, "float32"), model.tokenizer.start
    weights = {
        n: random.normal(0, 0.2, w.shape).astype("f4") for n, w in own_weights(decoder).items()
    }
    targets = random.integers(256, size=(2, 3, 6))
    targets[np.arange(6) >= np.array([[6, 1, 0], [3, 5, 2]])[:, :, None]] = -1
    images = ImageFeatures(np.zeros((2, 16), "f4"), random.normal(size=(2, 4, 64)).astype("f4"))
    room = capacity_of(targets[None])

    def at_once(weights, targets):
        forcing = Forcing(targets.reshape(6, 6), start, room)
        read = with_weights(decoder, weights).read(images, forcing)
        return cross_entropy(read.logits, read.targets) @ read.is_real

    @jax.jit
    def in_steps(weights, targets):
        own = with_weights(decoder, weights)
        return -Likelihood(start)(own, *own.start(images, steps=6), targets, None).sum()

    loss, gradient = jax.jit(jax.value_and_grad(at_once))(weights, targets)
    assert float(loss) == pytest.approx(float(in_steps(weights, targets)), rel=1e-5)
    assert all(np.abs(each).max() > 0 for each in gradient.values())
    step = 0.05 / sum(np.square(each).sum() for each in gradient.values())
    lower, higher = (
        in_steps(jax.tree.map(lambda w, g, s=s: w + s * g, weights, gradient), targets)
        for s in (-step, step)
    )
    assert float(higher - lower) == pytest.approx(0.1, rel=0.02)


def test_each_beam_has_the_probability_of_its_own_tokens(tuned, colours):
    picture, tokenizer = colours / "images/31.png", read_model(tuned).tokenizer
    (captions,) = Captioner.load(tuned).stream([picture], Decoding(n_best=2))
    assert len({caption.text for caption in captions}) == 2
    for caption in captions:
        targets = np.array([*tokenizer.encode(caption.text), tokenizer.end])
        loss = cross_entropy(our_logits(tuned, picture, caption.text), targets).sum()
        assert caption.log_probability == pytest.approx(-float(loss), abs=1e-3)


@given(st.lists(st.text(max_size=8) | st.sampled_from(["<image>", "<end_of_utterance>"])))
def test_any_text_stays_text(base, pieces):
    tokenizer, text = read_model(base).tokenizer, "".join(pieces)
    ids, reserved = tokenizer.encode(text), {tokenizer.end, *tokenizer.special.never_written}
    assert tokenizer.decode(ids) == " ".join(text.split())
    assert reserved.isdisjoint(ids)
    assert sum(each in reserved for each in tokenizer.around_image(text)[1]) == 2
