"""An encoder's graph, made from its own JAX network and checked against it."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import UInt8
from PIL import Image

from data_tools.errors import InputError
from data_tools.quadruples.clustering import unit_length
from simnet.encoders.attention import attend_plainly
from simnet.encoders.layers import Dense, Network, PackedDense
from simnet.encoders.onnx.graphs import convert, open_graph
from simnet.encoders.onnx.quantising import quantise_convolutions, quantise_products
from simnet.encoders.vit import LayerNorm, SelfAttention

FLOAT_BITS = 32
# With float32's features, on pictures that no range was measured on.
_LEAST_COSINE, _LEAST_QUANTISED_COSINE = 0.9999, 0.9
# Parts of each sample photograph, as shares of its left, top, right and bottom.
_TO_CALIBRATE, _TO_CHECK = (
    [(0, 0, 1, 1), (0, 0.3, 0.7, 1), (0.4, 0, 1, 0.6)],
    [(0.2, 0.1, 0.9, 0.9)],
)


def write_encoder(network: Network, grid: int, bits: int, file: Path) -> None:
    """A graph from one picture's `pixels` to `vectors`, and with a grid to `regions`."""
    size, plain = network.spec.image_size, nnx.recursive_map(_for_converter, network)
    pixels = sample_pictures(size)
    expected = jax.jit(Network.__call__)(network, pixels)

    def encode(pixels: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(plain.encode(pixels, "float32", grid))

    names = {"pixels": pixels[:1]}, ["vectors", "regions"][: 1 + bool(grid)]
    if bits == FLOAT_BITS:
        convert(encode, *names, file)
    else:
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            convert(encode, *names, exact := Path(folder, file.name))
            quantise = quantise_convolutions if network.is_convolutional else quantise_products
            quantise(exact, sample_pictures(size, _TO_CALIBRATE), bits, file)
        for weights in file.parent.glob(f"{file.name}.*"):
            shutil.copymode(file, weights)  # ONNX lets only their owner read them

    session = open_graph(file)
    found = np.vstack([session.run(None, {"pixels": each[None]})[0] for each in pixels])
    # Rounding may change which patches merge, and so move a single picture further.
    cosine = np.vecdot(unit_length(found), unit_length(np.asarray(expected))).mean()
    if not cosine >= (_LEAST_COSINE if bits == FLOAT_BITS else _LEAST_QUANTISED_COSINE):
        remedy = "Please report that." if bits == FLOAT_BITS else "Leave --fast out."
        raise InputError(
            f"With {bits}-bit weights in ONNX Runtime, the features of {network.spec.name} have a "
            f"cosine of only {cosine:.3f} with its own. {remedy}"
        )


def sample_pictures(
    size: int, boxes: list[Any] = _TO_CHECK
) -> UInt8[np.ndarray, "pictures size size 3"]:
    """A temple, a flower and a portrait, which come with scikit-learn and Matplotlib."""
    from matplotlib.cbook import get_sample_data
    from sklearn.datasets import load_sample_images

    pictures = []
    for path in (*load_sample_images().filenames, get_sample_data("grace_hopper.jpg", False)):
        with Image.open(path) as image:
            corners = np.multiply(boxes, image.size * 2).tolist()
            pictures += [image.resize((size, size), box=tuple(box)) for box in corners]
    return np.array(pictures)


def _for_converter(_: object, node: Any) -> Any:
    """The same layer, in a form that becomes one operator."""
    if isinstance(node, Dense):
        return PackedDense(node, "float32")
    if isinstance(node, LayerNorm):
        norm = nnx.LayerNorm(len(node.weight[...]), epsilon=node.epsilon, rngs=nnx.Rngs(0))
        norm.scale, norm.bias = node.weight, node.bias
        return norm
    if isinstance(node, SelfAttention):
        node.attend = attend_plainly
    return node
