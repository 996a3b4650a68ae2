"""A saved model: a folder with safetensors weights and a JSON card. Loading never unpickles."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from ..cube.common.errors import CubeError
from ..cube.common.files import write_atomically

FORMAT_VERSION = 1
CARD = "card.json"
WEIGHTS = "weights.safetensors"


def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("cropcube", "torch", "numpy")}


class Card(BaseModel):
    """What every run records. Subclasses add their inputs, and fix `kind` with a default."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    kind: str
    model: str
    options: dict[str, Any] = {}
    classes: tuple[str, ...]
    seed: int
    versions: dict[str, str] = Field(default_factory=_versions)


AnyCard = TypeVar("AnyCard", bound=Card)


def save_run(folder: Path, card: Card, weights: dict[str, Tensor]) -> None:
    """The card goes last: a folder with a card is a finished run."""
    write_tensors(folder / WEIGHTS, weights)
    write_atomically(folder / CARD, card.model_dump_json(indent=2).encode())


def write_tensors(
    path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, save(plain, metadata))


def read_card(folder: Path, card_type: type[AnyCard]) -> AnyCard:
    path = folder / CARD
    if not path.is_file():
        raise CubeError(
            f"{folder} is not a finished run: it has no {CARD}. Give the folder that training "
            "wrote with --out; if training was interrupted, run that command again."
        )
    kind = card_type.model_fields["kind"].default
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise CubeError(f"{folder} was saved by a newer cropcube. Upgrade to open it.")
        if fields["kind"] != kind:
            raise CubeError(f"{folder} is a {fields['kind']} run; this command needs a {kind} run.")
        return card_type.model_validate(fields)
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise CubeError(f"{path} is damaged ({error}). Restore it, or train again.") from error


def read_weights(folder: Path) -> dict[str, Tensor]:
    try:
        return load_file(folder / WEIGHTS)
    except (SafetensorError, OSError) as error:
        raise CubeError(
            f"Cannot read {folder / WEIGHTS} ({error}). Restore it, or train again."
        ) from error


def weights_fingerprint(folder: Path) -> str:
    return hashlib.sha256((folder / WEIGHTS).read_bytes()).hexdigest()[:16]
