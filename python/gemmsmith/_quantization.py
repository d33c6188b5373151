"""Reports what quantising costs a model."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import gemmsmith
from gemmsmith._arguments import check_count, indices_of
from gemmsmith._arrays import ROLES, describe, importable, on_host, shape_of
from gemmsmith._compile import open_model
from gemmsmith._errors import InvalidArgumentError
from gemmsmith._export import is_torch_module
from gemmsmith._options import Options, StrPath, settings_of, spell_shape

_LAYERS_SHOWN = 5


@dataclass(frozen=True)
class QuantizationReport:
    """Errors of the results, relative to those of the model with nothing quantised.

    `layers` has each layer's error when it alone is quantised, the worst first. `quantize_except`
    takes its keys.
    """

    error: float
    layers: Mapping[str, float]

    def __str__(self) -> str:
        worst = [f"{error:10.2g}  {name}" for name, error in self.layers.items()][:_LAYERS_SHOWN]
        return "\n".join([f"{self.error:10.2g}  all {len(self.layers)} layers", *worst])


def _error(number: float | None) -> float:
    return math.inf if number is None else number


def _measure(
    model: StrPath, weights: Mapping[Any, Any], inputs: Sequence[Any], options: Options
) -> Any:
    """The report of gemmsmith_compilation_measure_quantization."""
    settings = settings_of(options)
    arguments = describe(open_model(model, settings)[0].arguments())
    values = dict(zip(indices_of(arguments, weights, "weights"), weights.values(), strict=True))
    declared, others = [*values], [info for info in arguments if info.index not in values]
    check_count(others, inputs, "the model")
    values |= {info.index: value for info, value in zip(others, inputs, strict=True)}
    settings += [("shape", spell_shape(i, shape_of(value))) for i, value in values.items()]
    compilation = open_model(model, settings)[0]
    for index in declared:
        compilation.set_role(index, ROLES.index("weight"))
    arrays = [importable(on_host(values[info.index], info)) for info in arguments]
    return json.loads(compilation.measure_quantization(arrays, [*range(len(arrays))]))


def quantization_report(
    model: Any, inputs: Any, weights: Mapping[Any, Any] | None = None, **options: Unpack[Options]
) -> QuantizationReport:
    """Runs a model on `inputs` with and without `quantize`, and then once for each layer.

    The model is anything that `export` takes, with its example inputs. One from `optimize` or
    `from_torch` brings its options. It may also be StableHLO with `weights`, as for `compile`, and
    then `inputs` lists the other arguments.
    """
    if not isinstance(model, str | os.PathLike):
        if weights is not None:
            raise InvalidArgumentError("weights is for StableHLO; this model's weights are its own")
        if is_torch_module(model):
            from gemmsmith._torch.optimized import recipe

            options = {**recipe(model)[2], **options}
        exported = gemmsmith.export(model, inputs)
        model, weights, inputs = exported.mlir, exported.weights, [*exported.inputs.values()]
    elif not isinstance(weights, Mapping):
        raise InvalidArgumentError("weights must map arguments' positions or names to arrays")
    report = _measure(model, weights, inputs, options)
    layers = {layer["weights"]: _error(layer["error"]) for layer in report["layers"]}
    return QuantizationReport(_error(report["error"]), layers)
