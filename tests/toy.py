"""A data set that a tiny model learns in seconds, and commands as processes of their own."""

import csv
import os
import socket
import subprocess
import sys

import numpy as np

from data_tools.features.files import FeatureFile, Features, write_features

COLOURS, ANIMALS = ("red", "green", "blue"), ("dog", "cat", "bird", "fox")
WORDINGS = ("a {} {}", "a {} {} runs", "the {} {} runs on the grass")
TINY = ("--hidden-size", 32, "--batch-size", 42, "--learning-rate", 0.02, "--dropout", 0.1)
TINY += ("--feature-dropout", 0)  # each feature here is the only sign of its word
TINY += ("--input-dropout", 0, "--weight-decay", 0)
PRETRAINING = (*TINY, "--epochs", 12, "--objective", "paper", "--tower-output", "words")


def write_toy(folder, images=96, wordings=WORDINGS, colours=COLOURS, animals=ANIMALS, seed=0):
    """Image n's features say its colour and animal, with noise. Half are for training."""
    folder.mkdir(parents=True, exist_ok=True)
    names = tuple(f"{number:03}.jpg" for number in range(images))
    values = np.random.default_rng(seed).normal(0, 0.05, (images, 7)).astype(np.float32)
    with (folder / "captions.csv").open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "split", "caption"])
        for number, name in enumerate(names):
            values[number, [number % 3, 3 + number % 4]] += 1
            split = ("train", "train", "val", "test")[4 * number // images]
            words = colours[number % 3], animals[number % 4]
            rows.writerows([name, split, wording.format(*words)] for wording in wordings)
    write_features(folder / "features.npz", Features(names, values))
    return "--data", folder / "captions.csv", "--features", folder / "features.npz"


def with_regions(toy, folder):
    """The same data, in which one region at a random place says what the vector said."""
    features, generator = FeatureFile(toy[3]).read(), np.random.default_rng(0)
    regions = generator.normal(0, 0.05, (len(features.names), 4, 7)).astype(np.float32)
    regions[np.arange(len(regions)), generator.integers(4, size=len(regions))] = features.values
    noise = generator.normal(size=(len(regions), 2)).astype(np.float32)
    write_features(folder / "regions.npz", Features(features.names, noise, regions=regions))
    return *toy[:3], folder / "regions.npz"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_process(*arguments, cwd=None, preexec_fn=None, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "simnet", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        preexec_fn=preexec_fn,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def finish(process, status=0):
    try:
        output, messages = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, messages
    assert "Traceback" not in messages
    return output, messages


def run_process(*arguments, status=0, **options):
    return finish(start_process(*arguments, **options), status)


def forget_plugins():
    """As in a new process."""
    from data_tools.metrics.registry import REGISTRY
    from simnet.config.commands import OBJECTIVE_SETTINGS
    from simnet.encoders.catalog import ENCODERS
    from simnet.models.decoder_kinds import DECODERS
    from simnet.models.layer_kinds import CELLS, LAYERS
    from simnet.objectives.captioning import OBJECTIVES
    from simnet.objectives.pretraining import PRETRAINING_OBJECTIVES
    from simnet.parts.rerankers import RERANKERS

    OBJECTIVE_SETTINGS.clear()
    of_models = CELLS, LAYERS, DECODERS, ENCODERS, RERANKERS
    for registry in (*of_models, OBJECTIVES, PRETRAINING_OBJECTIVES, REGISTRY):
        while registry.code:
            del registry[registry.code.popitem()[0]]
    for name in [name for name in sys.modules if name.startswith("simnet_plugin_")]:
        del sys.modules[name]
