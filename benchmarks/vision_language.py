"""SmolVLM beside `transformers`, in float32: the same captions, and the time that each side takes.

python -m benchmarks.vision_language --data COCO_SAMPLE
"""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

import jax
import numpy as np
import peft
import torch
import tyro
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from data_tools.datasets import DataSource
from data_tools.datasets.loading import open_dataset
from data_tools.features.regions import ImageFeatures
from data_tools.text.batching import capacity_of
from simnet import Captioner
from simnet.config.model import CAPTION_PROMPT, DropoutConfig
from simnet.config.training import TrainingConfig
from simnet.models.tokenizers import ImageCaptions
from simnet.objectives.captioning import CaptionNetwork, caption_loss, grouped_batches
from simnet.saved.models import read_model
from simnet.training.trainer import Task, Trainer

RANK, CAPTIONS_IN_A_STEP = 16, 10


@dataclass(frozen=True)
class Flags:
    data: Path
    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    work: tuple[str, ...] = ("captioning", "training")
    photographs: tuple[int, ...] = (20, 48, 32)
    """For each turn of captioning."""
    batch_sizes: tuple[int, ...] = (4, 16, 32)
    """The peer's, in those turns."""
    tuned: Path | None = None
    """A fine-tuned model, which then also captions each turn's photographs."""
    trained: int = 8
    """Photographs in each of the three turns of training."""


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


class Peer:
    def __init__(self, name):
        self.processor = AutoProcessor.from_pretrained(name, do_image_splitting=False)
        self.model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
        content = [{"type": "image"}, {"type": "text", "text": CAPTION_PROMPT}]
        turn = [{"role": "user", "content": content}]
        self.chat = self.processor.apply_chat_template(turn, add_generation_prompt=True)

    def inputs(self, paths):
        images = [[Image.open(path)] for path in paths]
        return self.processor(text=[self.chat] * len(paths), images=images, return_tensors="pt")

    def caption(self, paths, batch_size, most_tokens):
        captions = []
        for start in range(0, len(paths), batch_size):
            inputs = self.inputs(paths[start : start + batch_size])
            ids = self.model.generate(**inputs, max_new_tokens=most_tokens)
            new = ids[:, inputs["input_ids"].shape[1] :]
            captions += self.processor.batch_decode(new, skip_special_tokens=True)
        return [" ".join(caption.split()) for caption in captions]


class PeerTraining:
    """A row has the prompt once and then its captions, and only those get logits.

    Its connector is frozen, and its image tokens are cached after it.
    """

    def __init__(self, peer, path):
        self.prompt = peer.inputs([path])["input_ids"][0]
        self.text, self.head = peer.model.model.text_model, peer.model.lm_head.requires_grad_(False)
        targets = ["q_proj", "v_proj", "o_proj"]
        lora = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=targets)
        peft.inject_adapter_in_model(lora, self.text)
        self.trained = [weight for weight in self.text.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trained, 1e-3, fused=True)

    def epoch(self, steps):
        for step in steps:
            ids, places, owners, targets = (
                torch.nn.utils.rnn.pad_sequence(part, batch_first=True, padding_value=filler)
                for part, filler in zip(
                    zip(*map(self._row, step), strict=True), (0, 0, -1, -1), strict=True
                )
            )
            is_shared = (owners[:, None, :] == 0) | (owners[:, None, :] == owners[:, :, None])
            hidden = self.text(
                input_ids=ids,  # looking the image's tokens up costs as much as reading a cache
                position_ids=places,
                attention_mask=is_shared.tril()[:, None],
                use_cache=False,
            ).last_hidden_state
            logits = self.head(hidden[targets >= 0])
            torch.nn.functional.cross_entropy(logits, targets[targets >= 0]).backward()
            torch.nn.utils.clip_grad_norm_(self.trained, 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad()

    def _row(self, captions):
        *shared, last = self.prompt.tolist()
        tokens = [(token, place, 0, -1) for place, token in enumerate(shared)]
        for owner, caption in enumerate(captions, 1):
            own = caption[caption >= 0].tolist()
            for place, pair in enumerate(zip([last, *own], own, strict=False), len(shared)):
                tokens.append((pair[0], place, owner, pair[1]))
        return torch.tensor(tokens).T


def our_epochs(model, table):
    """Each call of the result trains for one epoch, on made-up regions."""
    model = replace(model, shape=replace(model.shape, lora_rank=RANK))
    count, random = len(table.starts) - 1, np.random.default_rng(0)
    regions = random.normal(size=(count, model.regions.count, model.regions.width)).astype("f2")
    room = capacity_of(grouped_batches(table, CAPTIONS_IN_A_STEP, random)["targets"])
    task = Task(
        model=CaptionNetwork(model.new_decoder(0, "float32"), model.tokenizer.start),
        images=ImageFeatures(np.zeros((count, model.encoder.width), "f4"), regions),
        batches=lambda _: grouped_batches(table, CAPTIONS_IN_A_STEP, np.random.default_rng(0)),
        layout=lambda batches: room,
        loss=partial(caption_loss, "cross-entropy", DropoutConfig(), 0.0),
    )
    trainer = Trainer(task, TrainingConfig(epochs=4, learning_rate=1e-3))
    states = [trainer.first_state()]

    def epoch():
        *_, states[0] = trainer.finish_epoch(states[0])
        jax.block_until_ready(states[0])

    return epoch


def captioning(flags, peer, paths):
    ours = {"As it comes": Captioner.load(flags.model)}
    ours["With --fast"] = Captioner.load(flags.model, fast=True)
    ours |= {"Fine-tuned": Captioner.load(flags.tuned)} if flags.tuned else {}
    most_tokens, equal, start = read_model(Path(flags.model)).tokenizer.max_length, 0, 0
    for each in ours.values():
        each.load_encoders()
    for count, batch_size in zip(flags.photographs, flags.batch_sizes, strict=True):
        some, start = paths[start : start + count], start + count
        theirs, their_time = timed(partial(peer.caption, some, batch_size, most_tokens))
        print(f"transformers in batches of {batch_size}: {their_time / count:.2f} s a photograph")
        for name, captioner in ours.items():
            captions, seconds = timed(partial(captioner.caption, some))
            print(f"  {name}: {seconds / count:.2f} s, {their_time / seconds:.2f} times as fast")
            if name == "As it comes":
                equal += sum(a == b for a, b in zip(captions, theirs, strict=True))
    print(f"{equal} of {start} greedy captions are equal")


def training(flags, peer, examples):
    model, texts = read_model(Path(flags.model)), [each.captions[:5] for each in examples]
    table = model.tokenizer.table(ImageCaptions(texts, []))
    shared = grouped_batches(table, CAPTIONS_IN_A_STEP, np.random.default_rng(0))["targets"]
    apart = shared.reshape(len(shared), CAPTIONS_IN_A_STEP, 1, -1)
    theirs = PeerTraining(peer, examples[0].path).epoch
    sides = {
        "SimNet": our_epochs(model, table),
        "PEFT with a row for each caption": partial(theirs, apart),
        "PEFT with a row for each image": partial(theirs, shared),
    }
    turns = [{name: timed(epoch)[1] for name, epoch in sides.items()} for _ in range(4)][1:]
    for name in sides:
        ratios = sorted(turn[name] / turn["SimNet"] for turn in turns)
        seconds = median(turn[name] for turn in turns) / len(examples)
        print(f"{name}: {seconds:.2f} s a photograph, and ratios of {np.round(ratios, 2)}")


def main(flags):
    examples = open_dataset(DataSource(flags.data), need_images=True).split("val")
    peer = Peer(flags.model)
    if "captioning" in flags.work:
        captioning(flags, peer, [example.path for example in examples])
    if "training" in flags.work:
        training(flags, peer, examples[: flags.trained])


if __name__ == "__main__":
    main(tyro.cli(Flags, description=__doc__))
