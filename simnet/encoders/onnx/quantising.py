"""An encoder's graph with 8-bit products. Weights have a scale for each output."""

import logging
from collections.abc import Sequence
from functools import cache
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from data_tools.extras import import_extra
from simnet.encoders.onnx.graphs import open_graph, save_graph

Pictures = UInt8[np.ndarray, "pictures size size 3"]
SAFE_BITS = 7
"""Without VNNI, pairs of products are summed in 16 bits, and weights of 8 would overflow them."""


def quantise_convolutions(exact: Path, pictures: Pictures, bits: int, file: Path) -> None:
    """Each map gets the range that it has for these pictures, so it stays in bytes throughout."""
    import_extra("onnxruntime")
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    feeds = ({"pixels": each[None]} for each in pictures)
    logging.disable(logging.WARNING)  # it gives advice through the root logger
    try:
        quantize_static(
            exact,
            file,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            QuantFormat.QOperator,
            ["Conv", "Relu", "Pad", "MaxPool", "Add", "Concat"],
            per_channel=True,
            reduce_range=bits == SAFE_BITS,
            activation_type=QuantType.QUInt8,
            use_external_data_format=True,
        )
    finally:
        logging.disable(logging.NOTSET)


def quantise_products(exact: Path, pictures: Pictures, bits: int, file: Path) -> None:
    """For a ViT, whose inputs get their range as they come, after SmoothQuant (Xiao et al., 2023).

    A few channels are far larger than the rest. So each is divided by the root of its size, and its
    weights are multiplied by that. The bias then takes up the mean of what rounding changed.
    """
    onnx = import_extra("onnx")
    model = onnx.load(exact)
    stored = {each.name: each for each in model.graph.initializer}
    products = [n for n in model.graph.node if n.op_type == "Gemm" and n.input[1] in stored]
    inputs = _measure(exact, list(dict.fromkeys(node.input[0] for node in products)), pictures)
    graph, as_bytes = _Builder(), {}
    for node in model.graph.node:
        if node not in products or node.input[0] not in inputs or not _is_plain(node):
            graph.nodes.append(node)
            continue
        weights, *bias = (onnx.numpy_helper.to_array(stored[name]) for name in node.input[1:])
        mean, divisor = inputs[source := node.input[0]]
        scale = np.abs(weights * divisor[:, None]).max(axis=0).clip(1e-12) / (2 ** (bits - 1) - 1)
        rounded = np.rint(weights * divisor[:, None] / scale[None, :])
        shift = sum(bias, mean @ weights - mean / divisor @ rounded * scale).ravel()
        if source not in as_bytes:
            (smooth,) = graph.add("Mul", source, 1 / divisor)
            as_bytes[source] = graph.add("DynamicQuantizeLinear", smooth, outputs=3)
        rows, step, zero = as_bytes[source]
        (sums,) = graph.add("MatMulInteger", rows, rounded.astype("i1"), zero, np.int8(0))
        (floats,) = graph.add("Cast", sums, to=onnx.TensorProto.FLOAT)
        graph.add("Add", *graph.add("Mul", floats, *graph.add("Mul", step, scale)), shift)
        graph.nodes[-1].output[0] = node.output[0]
    used = {name for node in graph.nodes for name in node.input}
    kept = [each for name, each in stored.items() if name in used]
    ends = model.graph.name, model.graph.input, model.graph.output
    save_graph(_model(graph.nodes, *ends, kept + graph.constants, model.opset_import), file)


@cache
def most_bits() -> int:
    """For weights on this processor, which is given the largest products that there are."""
    helper, kinds = import_extra("onnx").helper, import_extra("onnx").TensorProto
    graph, rows = _Builder(), np.full((16, 64), 255, np.uint8)
    (sums,) = graph.add("MatMulInteger", "rows", np.full((64, 64), 127, np.int8))
    inputs = [helper.make_tensor_value_info("rows", kinds.UINT8, rows.shape)]
    outputs = [helper.make_tensor_value_info(sums, kinds.INT32, None)]
    opsets = [helper.make_opsetid("", 13)]
    model = _model(graph.nodes, "probe", inputs, outputs, graph.constants, opsets)
    (found,) = open_graph(model.SerializeToString(), 1).run(None, {"rows": rows})
    return 8 if (found == 64 * 255 * 127).all() else SAFE_BITS


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._onnx, self._names = import_extra("onnx"), (f"quantised_{n}" for n in count())

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> list[str]:
        """An input is a name or an array. Returns the outputs' names."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        results = [next(self._names) for _ in range(outputs)]
        self.nodes.append(self._onnx.helper.make_node(operator, names, results, **attributes))
        return results

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(self._onnx.numpy_helper.from_array(array, next(self._names)))
        return self.constants[-1].name


def _model(
    nodes: list[Any], name: str, inputs: Any, outputs: Any, constants: list[Any], opsets: Any
) -> Any:
    helper = import_extra("onnx").helper
    graph = helper.make_graph(nodes, name, inputs, outputs, constants)
    return helper.make_model_gen_version(graph, opset_imports=[o for o in opsets if not o.domain])


def _is_plain(product: Any) -> bool:
    """It neither transposes nor scales."""
    return all(each.i == 0 and each.f in (0, 1) for each in product.attribute)


def _measure(
    exact: Path, names: Sequence[str], pictures: Pictures
) -> dict[str, tuple[Float[np.ndarray, " channels"], Float[np.ndarray, " channels"]]]:
    """The mean and the divisor of each value with several rows. The head's one row stays exact."""
    onnx = import_extra("onnx")
    model = onnx.load(exact, load_external_data=False)
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names)
    onnx.save(model, watched := exact.with_stem("watched"))
    session, found = open_graph(watched), dict[str, list[np.ndarray]]()
    for picture in pictures:
        for name, rows in zip(names, session.run(names, {"pixels": picture[None]}), strict=True):
            if len(rows) > 1:
                found.setdefault(name, []).append(np.stack([rows.mean(0), np.abs(rows).max(0)]))
    result = {}
    for name, each in found.items():
        means, peaks = np.stack(each, axis=1)
        peak = peaks.max(axis=0)
        result[name] = means.mean(axis=0), np.sqrt(peak.clip(np.median(peak) + 1e-6))
    return result
