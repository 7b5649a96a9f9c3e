"""From JAX functions to ONNX files, and from those to sessions of ONNX Runtime."""

import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from data_tools.extras import import_extra

_OPSET = 21  # the last that ONNX Runtime has all of its fusions for
_ERRORS_ONLY = 3


def convert(
    function: Callable[..., Any], inputs: Mapping[str, Any], outputs: Sequence[str], file: Path
) -> None:
    """`inputs` has an example of each. What the function closes over becomes the weights.

    The converter replaces JAX's functions while it runs, so no other thread may use JAX meanwhile.
    """
    logging.getLogger("jax2onnx").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        raw = import_extra("jax2onnx").to_onnx(
            function,
            list(inputs.values()),
            model_name=file.stem,
            opset=_OPSET,
            return_mode="file",
            output_path=Path(folder, file.name),
            input_names=list(inputs),
            output_names=list(outputs),
            normalization_mode="prefer_native",
        )
        _simplify(Path(raw), file)


def open_graph(file: Path | bytes, threads: int = 0) -> Any:
    """With 0 threads, it takes one for each core."""
    options = _options()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # JAX needs the cores next
    return _session(file, options)


def save_graph(model: Any, file: Path) -> None:
    import_extra("onnx").save(model, file, save_as_external_data=True, location=_weights_of(file))


def _simplify(raw: Path, file: Path) -> None:
    """The basic level folds constants, and leaves only standard operators."""
    options = _options()
    options.graph_optimization_level = type(options.graph_optimization_level).ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(file)
    key = "session.optimized_model_external_initializers_file_name"
    options.add_session_config_entry(key, _weights_of(file))
    _session(raw, options)


def _weights_of(file: Path) -> str:
    """They lie beside the graph, since that may have only 2 GB."""
    return f"{file.name}.data"


def _options() -> Any:
    runtime = import_extra("onnxruntime")
    runtime.set_default_logger_severity(_ERRORS_ONLY)
    runtime.disable_telemetry_events()
    return runtime.SessionOptions()


def _session(file: Path | bytes, options: Any) -> Any:
    return import_extra("onnxruntime").InferenceSession(file, options, ["CPUExecutionProvider"])
