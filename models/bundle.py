"""A saved model: a folder with safetensors weights and a JSON card. Loading never unpickles."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ..cube.common.errors import CubeError
from ..cube.common.files import write_atomically

FORMAT_VERSION = 2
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
    weights_sha256: str | None = None
    """Of the weights' file. Format 1 recorded none."""
    files: tuple[str, ...] = ()
    """The other files that training wrote into the run's folder."""
    identity: dict[str, Any] | None = None
    """The settings and contents that it was trained from, which tell whether it is up to date."""


def save_run(folder: Path, card: Card, weights: dict[str, Tensor]) -> None:
    """The card goes last: a folder with a card is a finished run."""
    content = serialised(weights)
    write_atomically(folder / WEIGHTS, content)
    saved = {"format_version": FORMAT_VERSION, "weights_sha256": _sha256(content)}
    write_atomically(
        folder / CARD, card.model_copy(update=saved).model_dump_json(indent=2).encode()
    )


def serialised(tensors: dict[str, Tensor]) -> bytes:
    """The bytes of a safetensors file."""
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return save(plain)


def run_kind(folder: Path) -> str:
    """The `kind` on a run's card."""
    return _card_fields(folder)["kind"]


def read_card[AnyCard: Card](folder: Path, card_type: type[AnyCard]) -> AnyCard:
    """A run of another kind than `card_type` is refused."""
    fields = _card_fields(folder)
    kind = card_type.model_fields["kind"].default
    if fields["kind"] != kind:
        raise CubeError(f"{folder} is a {fields['kind']} run; this command needs a {kind} run.")
    try:
        return card_type.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(folder / CARD, error) from error


def read_weights(folder: Path, card: Card | None = None) -> dict[str, Tensor]:
    """The weights, checked against the hash on the card."""
    path = folder / WEIGHTS
    expected = card.weights_sha256 if card else _card_fields(folder).get("weights_sha256")
    try:
        content = path.read_bytes()
        if expected and _sha256(content) != expected:
            raise damaged(path, "it is not the file that training wrote")
        return load(content)
    except (SafetensorError, OSError) as error:
        raise damaged(path, error) from error


def damaged(path: Path, cause: object) -> CubeError:
    """The error for a file of a run that cannot be used."""
    return CubeError(f"{path} is damaged ({cause}). Restore it, or train again with --overwrite.")


def _card_fields(folder: Path) -> dict[str, Any]:
    path = folder / CARD
    if not path.is_file():
        raise CubeError(
            f"{folder} is not a finished run: it has no {CARD}. Give the folder that training "
            "wrote with --out; if training was interrupted, run that command again."
        )
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise CubeError(f"{folder} was saved by a newer cropcube. Upgrade to open it.")
        return fields | {"kind": str(fields["kind"])}
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, error) from error


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
