"""Runs a model's own `generate`, with compiled searches in the place of transformers' loops.

All that comes before and after a search stays transformers' own: the settings, the choice of
processors, and a model's additions, such as Whisper's segments and fallbacks.
"""

import contextlib
import functools
import inspect
import logging
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from transformers.generation import utils

from gemmsmith._arrays import Array
from gemmsmith._errors import CheckFailedError, Error, NotFoundError, OutOfMemoryError
from gemmsmith._model import Model
from gemmsmith._options import Options
from gemmsmith._torch.generation.compiled_steps import CompiledSteps, UntraceableError
from gemmsmith._torch.generation.decoding import Decoding, Prompts
from gemmsmith._torch.generation.model_state import ModelState
from gemmsmith._torch.generation.obstacles import obstacle_in_call, obstacle_in_model
from gemmsmith._torch.generation.pytorch_steps import Steps, for_pytorch
from gemmsmith._torch.generation.search import Found, Search
from gemmsmith._torch.tracing import LOCK

_log = logging.getLogger("gemmsmith")


def _table(tensor: Tensor | None, rows: int) -> Array | None:
    return None if tensor is None else tensor.long().expand(rows, -1).numpy(force=True)


def _prompts(model: Any, tokens: Tensor, given: Mapping[str, Any]) -> Prompts:
    config, criteria = given["generation_config"], given["stopping_criteria"]
    prefix = "decoder_" if model.config.is_encoder_decoder else ""
    mask = given.get(f"{prefix}attention_mask")
    if (
        mask is None
        and not prefix
        and "attention_mask" in inspect.signature(model.forward).parameters
    ):
        mask = torch.ones_like(tokens)  # Padded and unpadded batches then share a trace.
    states = given["encoder_outputs"][0] if prefix else None
    prompts = Prompts(
        tokens.long().numpy(force=True),
        _table(mask, len(tokens)),
        _table(given.get(f"{prefix}position_ids"), len(tokens)),
        states,
        given.get("attention_mask") if prefix else None,
        max(config.num_beams, config.num_return_sequences),
        criteria.max_length or config.max_length,
    )
    tables = [x for x in (prompts.mask, prompts.positions) if x is not None]
    if not tokens.numel() or any(table.shape != tokens.shape for table in tables):
        raise UntraceableError("the prompt is empty, or its mask or positions have another shape")
    if states is not None and (states.ndim, len(states)) != (3, len(tokens)):
        raise UntraceableError("its encoder does not give one sequence for each prompt")
    return prompts


def _output(model: Any, found: Found, device: torch.device, cache: Any) -> Any:
    fields = {
        name: value if isinstance(value, tuple) else torch.from_numpy(value).to(device)
        for name, value in vars(found).items()
        if value is not None
    }
    search = "" if found.beam_indices is None else "Beam"
    kind = "EncoderDecoder" if model.config.is_encoder_decoder else "DecoderOnly"
    return getattr(utils, f"Generate{search}{kind}Output")(**fields, cache=cache)


class Generator:
    """Stands for `model.generate`. `optimize` compiles a module's direct calls."""

    def __init__(self, model: Any, optimize: Callable[[Any], Any], options: Options) -> None:
        self._model, self._options = model, options
        self._steps: CompiledSteps | None = None
        self._encoders: dict[torch.nn.Module, Any] = {}  # The model's last one, optimised.
        self._warned: set[str] = set()
        self._stand_in: Any = object.__new__(self._stand_in_class(optimize))
        self._stand_in.__dict__ = vars(model)

    @property
    def models(self) -> list[Model]:
        encoders = [model for each in self._encoders.values() for model in each.gemmsmith_models]
        return encoders + (self._steps.models if self._steps else [])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._stand_in.generate(*args, **kwargs)

    def _stand_in_class(self, optimize: Callable[[Any], Any]) -> type:
        """transformers looks for a search in the model's class, and tells some models by name."""
        model, original = self._model, type(self._model)

        def get_encoder(_: Any, *args: Any, **kwargs: Any) -> Any:
            encoder = model.get_encoder(*args, **kwargs)
            if not model.config.is_encoder_decoder:
                return encoder
            if (fast := self._encoders.get(encoder)) is None:
                with LOCK:
                    fast = self._encoders.get(encoder) or self._or_pytorch(
                        optimize(encoder), encoder
                    )
                    self._encoders = {encoder: fast}
            return fast

        def call(_: Any, *args: Any, **kwargs: Any) -> Any:
            """Some models make a call of their own, as Whisper does to detect the language."""
            main = model.main_input_name
            plain = not args and kwargs.keys().isdisjoint(("encoder_outputs", "attention_mask"))
            if model.config.is_encoder_decoder and plain and main in kwargs:
                kwargs["encoder_outputs"] = get_encoder(None)(**{main: kwargs[main]})
            return model(*args, **for_pytorch(model, kwargs))

        @functools.wraps(original._assisted_decoding)  # transformers reads its signature.
        def assisted(_: Any, *args: Any, **kwargs: Any) -> Any:
            self._warn("the call has an assistant")
            return original._assisted_decoding(model, *args, **for_pytorch(model, kwargs))

        members = {
            "__module__": original.__module__,
            "__call__": call,
            "get_encoder": get_encoder,
            "_sample": lambda _, *args, **kwargs: self._search("_sample", *args, **kwargs),
            "_beam_search": lambda _, *args, **kwargs: self._search(
                "_beam_search", *args, **kwargs
            ),
            "_assisted_decoding": assisted,
        }
        return type(original.__name__, (original,), members)

    def _or_pytorch(self, fast: Any, encoder: Any) -> Any:
        """Makes `fast` leave its calls to `encoder` once it has failed to compile."""
        compiled = fast.forward

        @functools.wraps(compiled)
        def forward(*args: Any, **kwargs: Any) -> Any:
            try:
                return compiled(*args, **kwargs)
            except (CheckFailedError, NotFoundError, OutOfMemoryError):
                raise
            except Error as error:
                output = encoder.forward(*args, **kwargs)
                self._warn(str(error), "encodes")
                fast.forward = encoder.forward
                return output

        fast.forward = forward
        return fast

    def _warn(self, reason: str, verb: str = "generates") -> None:
        if reason not in self._warned:
            self._warned.add(reason)
            name = type(self._model).__name__
            warnings.warn(f"{name} {verb} in PyTorch: {reason}", RuntimeWarning, stacklevel=2)

    def _current_steps(self) -> CompiledSteps:
        if (steps := self._steps) is None or not steps.state.unchanged():
            if obstacle := obstacle_in_model(self._model):
                raise UntraceableError(obstacle)
            with LOCK:
                state, steps = ModelState(self._model), self._steps
                if steps is None or not steps.state.is_like(state):
                    _log.info("%s is new to generate, or has changed", type(self._model).__name__)
                    steps = self._steps = CompiledSteps(self._model, state, self._options)
                steps.state = state
        if steps.state.has_hooks:
            raise UntraceableError("it has forward hooks, which a compiled step would not call")
        return steps

    def _search(self, method: str, tokens: Tensor, **keywords: Any) -> Any:
        model, config = self._model, keywords["generation_config"]
        given = dict(keywords)
        settings = [given.pop(k) for k in ("logits_processor", "stopping_criteria")]
        settings += [given.pop("generation_config"), given.pop("streamer", None)]
        given.pop("tokenizer", None)
        if not given.get("synced_gpus"):
            given.pop("synced_gpus", None)
        with contextlib.ExitStack() as stack:
            if not (obstacle := obstacle_in_call(model, config, given)):
                try:
                    decoding = Decoding(self._current_steps(), _prompts(model, tokens, keywords))
                    stack.callback(decoding.close)
                    decoding.prepare()
                except UntraceableError as error:
                    obstacle = str(error)
            if obstacle:
                self._warn(obstacle)
                return getattr(type(model), method)(model, tokens, **for_pytorch(model, keywords))
            search = Search(tokens, *settings)
            steps = Steps(model, decoding, tokens, given, self._warn)
            found = search.sample(steps) if method == "_sample" else search.beam_search(steps)
            if not config.return_dict_in_generate:
                return torch.from_numpy(found.sequences).to(tokens.device)
            cache = None if given.get("cache") is None else steps.cache()
            return _output(model, found, tokens.device, cache)
