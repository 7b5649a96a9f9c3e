"""Training and beam search beside PyTorch.

Each side has a process of its own, so that its peak memory is its own. They take turns, a fifth
of the work at a time, so that both meet the same machine.
"""

import multiprocessing
import os
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import tyro

from benchmarks.made_up import write_made_up
from benchmarks.measures import describe, machine, matrix_rate, peak_gigabytes, seconds
from data_tools.io.progress import say
from simnet import runtime
from simnet.cli import print_table
from simnet.config.commands import FinetuneConfig
from simnet.objectives.captioning import grouped_batches
from simnet.parts.model import CAPTIONER
from simnet.saved.models import read_model
from simnet.saved.recorded import configure
from simnet.stages.first_model import first_model
from simnet.stages.training_data import load_training_data

TURNS, BATCH, PAIRS, BEAM = 5, 128, 10_240, 3
Work = Literal["ST", "2ST", "pretrain", "beam", "3TF", "3TF-beam"]


@dataclass(frozen=True)
class Flags:
    data: Path | None = None
    """Flickr8k's folder. None: made-up data of its size."""
    features: Path | None = None
    """3TF needs regions in it."""
    work: tuple[Work, ...] = get_args(Work)
    """beam decodes with the model that ST trains, and 3TF-beam with that of 3TF."""
    width: int = 512
    transformer_width: int = 256
    images: int = 6000
    """For training."""
    compiled: bool = True
    """Try torch.compile, which takes minutes."""
    model: Path | None = None
    """Another model for a beam to decode with."""


class Setting:
    """What both sides are given."""

    def __init__(self, flags, work, folder):
        layers = next((each for each in ("2ST", "3TF") if work.startswith(each)), "ST")
        width = flags.transformer_width if layers == "3TF" else flags.width
        typed = {"data": flags.data, "features": flags.features, "hidden_size": width}
        typed |= {"from_scratch": True, "layers": layers, "epochs": 1, "limit": flags.images}
        typed |= {"dropout": 0.5, "input_dropout": 0.0, "weight_decay": 0.0}  # as the peer has them
        self.compiled = flags.compiled
        self.work, self.model = work, flags.model or folder / layers
        self.config = configure(FinetuneConfig, typed | {"out": folder / work})
        self.corpus = corpus = load_training_data(self.config, "float32")
        self.first = first_model(self.config, corpus)
        self.tokenizer = self.first.model.tokenizer
        self.table = self.tokenizer.table(corpus.training_set.captions)
        # Speed doesn't depend on which images are paired, or on their ψ.
        generator = np.random.default_rng(0)
        self.pairs = generator.integers(0, corpus.training, (PAIRS, 2))
        self.cos, self.psi = generator.random(PAIRS, "f4"), generator.random((PAIRS, 7), "f4")

    def operations(self):
        """Of one item's matrix products in the plain model, without padding."""
        width, words = self.config.model.hidden_size, self.tokenizer.size
        length, depth = self.table.lengths.mean(), len(self.config.model.layout)
        layers = (length + 1) * (10 if "TF" in self.work else 8) * width * depth
        forward = 2 * width * (layers + length * words * (self.work != "pretrain"))
        image = 2 * width * self.corpus.features.shape[1]
        if (regions := self.corpus.regions) is not None:
            image += 2 * width * regions.shape[1] * (regions.shape[2] + 2 * width * depth)
            image /= 1 if "beam" in self.work else 5
        if "beam" in self.work:
            return BEAM * forward + image
        return (3 * forward + 2 * image) * (2 if self.work == "pretrain" else 1)


def ours(setting):
    """Yield once when compiled, then the items of each turn, and last what else there is to say."""
    import jax
    from flax import nnx

    from simnet.config.decoding import Decoding
    from simnet.config.model import HeadConfig
    from simnet.decoding.generator import CaptionGenerator
    from simnet.objectives.captioning import captioning_task
    from simnet.objectives.paper import SimilarityHead
    from simnet.objectives.towers import HeadSpec, Pairs, SimilarityNetwork, pair_task
    from simnet.saved.runs import RunFolder
    from simnet.stages.validation import Validator
    from simnet.training import loop
    from simnet.training.trainer import Trainer

    jax.config.update("jax_enable_compilation_cache", False)
    config, corpus = setting.config, setting.corpus
    precision = runtime.start(config.runtime)
    yield precision
    if "beam" in setting.work:
        saved, features = (
            read_model(setting.model, CAPTIONER),
            corpus.validation_features,
        )
        decoding = Decoding(BEAM, length_penalty=0.0, word_bonus=0.0, guidance=0, consensus=0)
        generator = CaptionGenerator.of([saved], precision)  # the peer too is loaded once
        for _ in range(1 + TURNS):
            captions = generator.generate([features], decoding)
            yield len(captions)
        yield [best.text for (best,) in captions]
        return

    folder = RunFolder(config.out, True)
    task = captioning_task(config, corpus, setting.first, None, precision)
    items = len(setting.table.targets)
    if setting.work == "pretrain":
        pairs, items = Pairs(setting.pairs, setting.cos, setting.psi), PAIRS
        spec = HeadSpec(config.model.hidden_size, pairs.cos, pairs.psi, HeadConfig())
        head = SimilarityHead(spec, nnx.Rngs(0))
        network = SimilarityNetwork(task.model.tower, head, task.model.start, reads_words=False)
        task = pair_task(network, pairs, setting.table, task.images, config)
    trainer = Trainer(task, config.training)
    for state in trainer.finish_epoch(trainer.first_state()):
        jax.block_until_ready(state)
        if jax.default_backend() == "cpu":  # an accelerator compiles an epoch's last call apart
            break
    yield
    steps, done, turn = trainer.steps_per_epoch, 0, 1
    for state in trainer.finish_epoch(trainer.first_state()):
        while turn <= TURNS and int(state.step) >= steps * turn / TURNS:
            yield items * (int(state.step) - done) / steps
            done, turn = int(state.step), turn + 1
    if setting.work == "pretrain":
        yield None
    validate = Validator(config, corpus, precision).of_each_epoch(setting.first.model)
    for _ in range(2):  # the first time compiles
        start = time.perf_counter()
        validate(network := trainer.model(state))
        folder.write_model(setting.first.model.with_weights(network.stored_weights()))
        loop.save_state(folder, state, loop.History())
    yield time.perf_counter() - start


def pytorch(setting, precision):
    import torch

    from benchmarks import pytorch_captioner as peer
    from benchmarks.pytorch_transformer import Transformer

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.set_float32_matmul_precision("high" if device.type == "cuda" else "highest")  # as JAX
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")
    corpus, table, config = setting.corpus, setting.table, setting.config
    features = torch.tensor(corpus.features, dtype=torch.float32, device=device)
    sizes = features.shape[1], setting.tokenizer.size, config.model.hidden_size
    if corpus.regions is None:
        model, regions = peer.Tower(*sizes, len(config.model.layout)).to(device), []
    else:  # the peer holds its regions in memory, where we read ours from disk
        regions = [torch.tensor(corpus.regions[np.arange(len(features))], device=device)]
        model = Transformer(sizes[0], regions[0].shape[2], *sizes[1:], 3).to(device)
    yield
    if "beam" in setting.work:
        model.load(read_model(setting.model, CAPTIONER).weights).eval()
        for _ in range(1 + TURNS):
            with autocast:
                size = 1000 if device.type != "cpu" else 125 if regions else 250
                parts = (each[corpus.training :].split(size) for each in (features, *regions))
                found = [
                    words
                    for batch, *more in zip(*parts, strict=True)
                    for words in peer.beam_search(model, batch, BEAM, config.text.max_length, *more)
                ]
            yield len(found)
        yield [setting.tokenizer.decode(words) for words in found]
        return

    generator, lengths, images = np.random.default_rng(0), table.lengths, table.images

    def inputs(rows):
        targets = torch.tensor(table.targets[rows, : lengths[rows].max()].T, device=device)
        return features[images[rows]], targets.long().contiguous()

    if setting.work == "pretrain":
        model = peer.SimilarityNetwork(model, 256, 7).to(device)
        captions = table.draw(setting.pairs, generator)
        captions = np.take_along_axis(captions, np.argsort(lengths[captions], axis=1), axis=1)
        order = np.lexsort(lengths[captions].T)
        cos, psi = (torch.tensor(each, device=device) for each in (setting.cos, setting.psi))

        def batch(rows):
            return *inputs(captions[rows, 0]), *inputs(captions[rows, 1]), cos[rows], psi[rows]
    elif regions:
        epoch, order = grouped_batches(table, BATCH, generator), []

        def batch(rows):
            numbers, targets = (epoch[key][rows[0]] for key in ("images", "targets"))
            targets = torch.tensor(targets[..., : (targets >= 0).sum(axis=2).max()], device=device)
            return features[numbers], regions[0][numbers], targets.long()
    else:
        order, batch = np.lexsort([generator.random(len(lengths)), lengths]), inputs
    buckets = [order[start:stop] for start, stop in pairwise(range(0, len(order) + BATCH, BATCH))]
    if regions:  # a bucket is a step's number, once for each of its captions
        buckets = [[n] * (each[..., 0] >= 0).sum() for n, each in enumerate(epoch["targets"])]
    optimizer = torch.optim.Adam(model.parameters(), 2e-3, fused=True)

    def train(buckets, loss_of):
        for rows in buckets:
            optimizer.zero_grad()
            with autocast:
                loss = loss_of(*batch(rows))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
        loss.item()
        return sum(map(len, buckets))

    forms = {"eager": model.loss}
    forms |= {"one pass": model.loss_in_one_pass} if setting.work == "pretrain" else {}
    if setting.compiled:
        forms |= {f"{name}, compiled": torch.compile(f, dynamic=True) for name, f in forms.items()}
    # oneDNN and cuDNN prepare each length once.
    kinds = {lengths[r].max() if batch is inputs else n % 4: r for n, r in enumerate(buckets)}
    sample, trials = buckets[len(buckets) // 12 :: len(buckets) // 6 + 1], {}
    for name, form in forms.items():
        train([*kinds.values(), *sample], form)
        trials[name] = seconds(partial(train, sample, form))
    fastest = min(trials, key=trials.get)
    yield
    for turn in range(TURNS):  # every turn gets short and long buckets alike
        share = buckets[turn::TURNS]
        yield train([share[place] for place in generator.permutation(len(share))], forms[fastest])
    yield f"PyTorch {fastest}"


def serve(side, flags, work, folder, pipe, *more):
    setting = Setting(flags, work, folder)
    steps = side(setting, *more)
    while pipe.recv():
        start = time.perf_counter()
        pipe.send((next(steps), time.perf_counter() - start))
    peak = peak_gigabytes()
    pipe.send((peak, setting.operations(), matrix_rate(*more) if more else None))


class Side:
    def __init__(self, side, flags, work, folder, *more):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        context.Process(
            target=serve, args=(side, flags, work, folder, theirs, *more), daemon=True
        ).start()
        theirs.close()

    def ask(self, go_on=True):
        self.pipe.send(go_on)
        return self.pipe.recv()


def compare(flags, work, folder):
    first = Side(ours, flags, work, folder)
    precision, _ = first.ask()
    sides = first, Side(pytorch, flags, work, folder, precision)
    sides[1].ask()
    warm_up = [side.ask()[1] for side in sides]  # PyTorch's covers its trials
    turns = np.array([[side.ask() for side in sides] for _ in range(TURNS)])
    extra = [side.ask()[0] for side in sides]
    (our_peak, operations, _), (their_peak, _, rate) = (side.ask(False) for side in sides)

    items, times = turns.sum(axis=0).T
    speeds = items / times
    ratios = [a[0] / a[1] / (b[0] / b[1]) for a, b in turns if a[0]]
    note = extra[1]
    if "beam" in work:
        note = f"{np.mean(np.equal(*extra)):.1%} equal captions"
    elif work != "pretrain":
        note += f"; {times[1] / (times[0] + extra[0]):.2f} with validation and saving"
    return [
        f"{work}, {precision}",
        "{:,.0f} / {:,.0f}".format(*speeds),
        f"{speeds[0] / speeds[1]:.2f}",
        describe(ratios, 2),
        "{:.1f} / {:.1f}".format(*warm_up),
        f"{our_peak:.1f} / {their_peak:.1f}",
        "{:.0%} / {:.0%}".format(*(speeds * operations / rate)) + f" of {rate / 1e9:,.0f}",
        note,
    ]


def main(flags):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave PyTorch some room
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    print(machine())
    header = ["SimNet / PyTorch", "Items a second", "Ratio", "Median turn (range)"]
    rows = [[*header, "Compile and warm up, s", "Peak GB", "Share of GFLOPS", ""]]
    with tempfile.TemporaryDirectory() as scratch:
        if flags.data is None:
            print("On made-up data.")
            regions = (49, 768) if any("TF" in work for work in flags.work) else None
            data, features = write_made_up(Path(scratch), flags.images, 2048, 2500, 1000, regions)
            flags = replace(flags, data=data, features=features)
        for work in flags.work:
            rows.append(compare(flags, work, Path(scratch)))
            say(" | ".join(rows[-1]))
    print_table(rows)


if __name__ == "__main__":
    main(tyro.cli(Flags))
