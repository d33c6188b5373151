"""Finds the safetensors files of a checkpoint, by the rules of runtime/files/checkpoint.cc."""

import json
from dataclasses import dataclass
from pathlib import Path

from gemmsmith._errors import InvalidArgumentError, NotFoundError

_USUAL_NAMES = ("model.safetensors", "diffusion_pytorch_model.safetensors", "weights.safetensors")
_INDEX_ENDING = ".index.json"


@dataclass(frozen=True)
class Checkpoint:
    shards: list[Path]
    index: Path | None = None

    @property
    def files(self) -> list[Path]:
        return [*self.shards, self.index] if self.index else self.shards


def find_checkpoint(given: str) -> Checkpoint:
    """`given` is a safetensors file, an index of several, or the folder of either."""
    path = Path(given).absolute()
    if path.is_dir():
        path = _find_in(path)
    if not path.name.endswith(_INDEX_ENDING):
        return Checkpoint([path])
    match _read_json(path):
        case {"weight_map": dict(places)} if all(map(_is_file_name, places.values())):
            return Checkpoint(sorted({path.parent / name for name in places.values()}), path)
    raise InvalidArgumentError(
        f'{path}: an index needs a "weight_map" that names a file beside it for each tensor'
    )


def _find_in(folder: Path) -> Path:
    for name in _USUAL_NAMES:
        for path in (folder / name, folder / (name + _INDEX_ENDING)):
            if path.exists():
                return path
    raise NotFoundError(
        f"the folder '{folder}' has none of {', '.join(_USUAL_NAMES)}, nor an index of one; "
        "name the file itself"
    )


def _read_json(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        return None


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and "/" not in name
