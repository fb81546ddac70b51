"""A fitted model as an ONNX file, for other languages and runtimes."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from fitling.api.result import Fit
from fitling.errors import FitlingError, require
from fitling.files.atomic import PathLike, replacing
from fitling.graph.node import FLOAT64, Node, placeholder, substitute
from fitling.graph.traced import Traced
from fitling.graph.views import spread

if TYPE_CHECKING:
    from fitling.data.encoding import Encoding
    from fitling.files.onnx_graph import Writer

_OPSETS = {"": 19, "ai.onnx.ml": 3}
_IR_VERSION = 9


def export(model: Any, path: PathLike) -> None:
    """Writes a fit, a Regressor or a Classifier as ONNX.

    A fit takes one input, x. A table model takes one for each column in use: float64 for numbers
    (NaN for a gap), dates (days since 1970), times (seconds) and free text (its words' codes),
    and strings for categories.

    Examples
    --------
    >>> fl.export(fl.fit("a * x", [1, 2], [3, 6]), "line.onnx")
    """
    require("onnx", "Exporting", extra="onnx")
    from onnx import checker, helper

    from fitling.files.onnx_graph import Writer

    if not (isinstance(model, Fit) or hasattr(model, "model_")):
        raise FitlingError(
            f"This {type(model).__name__} cannot be exported: ONNX export takes a single fit, or a "
            "fitted Regressor or Classifier."
        )
    predictor = model.known_predictor() if isinstance(model, Fit) else model.model_.predictor
    if predictor.model.whole:
        how = "is called as it is" if model.engine == "python" else "takes the whole array"
        raise FitlingError(f"ONNX cannot express {predictor.model.name}, which {how}.")
    writer, x, output = Writer(predictor.values), predictor.model.x, predictor.model.output
    if isinstance(model, Fit):
        inputs, writer.names[x] = [_described("x", x.dtype, x.shape)], "x"
    else:
        inputs, row = _columns(model.model_.encoding, writer)
        output = spread(substitute([output], {x: row})[0])
    is_classifier = hasattr(model, "classes_")
    name = "probabilities" if is_classifier else "prediction"
    name += "_" * any(one.name == name for one in inputs)
    writer.operators.append(helper.make_node("Identity", [writer.name_of(output)], [name]))
    outputs = [_described(name, output.dtype, output.shape)]
    graph = helper.make_graph(writer.operators, "fitling", inputs, outputs, writer.constants)
    opsets = [helper.make_opsetid(*item) for item in _OPSETS.items()]
    versions = {"opset_imports": opsets, "ir_version": _IR_VERSION}
    document = helper.make_model(graph, producer_name="fitling", **versions)
    about = {"classes": model.classes_.tolist()} if is_classifier else {}
    about |= {"columns": predictor.model.columns}
    meanings = predictor.model.meanings if isinstance(model, Fit) else model.model_.encoding.sources
    about["measures"] = {m.name: m.measure for m in meanings if m.measure}
    about["zones"] = {m.name: m.zone for m in meanings if m.zone}
    about["buckets"] = {m.name: m.buckets for m in meanings if m.buckets}
    helper.set_model_props(document, {key: json.dumps(v) for key, v in about.items() if v})
    checker.check_model(document)
    with replacing(path) as temporary:
        temporary.write_bytes(document.SerializeToString())


def _described(name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
    from onnx import helper

    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *shape])


def _columns(encoding: Encoding, writer: Writer) -> tuple[list[Any], Node]:
    """An input for each column, and the row of the encoded matrix that they make."""
    from fitling.data.encoding import UNKNOWN, date_features

    if not encoding.sources:
        raise FitlingError("This model uses no column, so there is nothing to export.")
    inputs, features = [], list[Any]()
    for source in encoding.sources:
        shape = (source.words,) if source.kind == "text" else ()
        cell = placeholder(f"column {source.name}", shape, FLOAT64, per_example=True)
        inputs.append(
            _described(source.name, object if source.kind == "category" else FLOAT64, shape)
        )
        writer.names[cell] = source.name
        if source.kind == "category":
            codes = {level: code for code, level in enumerate(source.levels, 1)}
            truths = [word for word in ("true", "false") if word in codes]
            codes |= {form: codes[w] for w in truths for form in (w.title(), w.upper())}
            codes = codes or {"": UNKNOWN}
            keys = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
            settings = {"domain": "ai.onnx.ml", "default_int64": UNKNOWN, **keys}
            encoded = writer.operator("LabelEncoder", source.name, **settings)
            writer.names[cell] = writer.cast(encoded, FLOAT64)
        features += date_features(Traced(cell)) if source.kind == "date" else [Traced(cell)]
    row: Any = np.concatenate([feature.reshape(-1) for feature in features])
    return inputs, row.node
