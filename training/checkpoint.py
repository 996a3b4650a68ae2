"""The state of unfinished training, and its file."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors.torch import load
from torch import Tensor

from ..cube.common.console import note
from ..cube.common.files import write_atomically
from ..models.bundle import serialised

CHECKPOINT = "checkpoint.bin"


@dataclass
class Epoch:
    epoch: int
    loss: float
    validation_macro_f1: float
    seconds: float


@dataclass
class Checkpoint:
    history: list[Epoch] = field(default_factory=list)
    step: int = 0
    """Steps taken in the epoch that follows those of `history`."""
    loss_sum: float = 0.0
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        """Three parts: a hash of the rest, a line of JSON, and safetensors."""
        history = [asdict(epoch) for epoch in self.history]
        position = json.dumps([history, self.step, float(self.loss_sum)])
        content = position.encode() + b"\n" + serialised(self.tensors)
        write_atomically(folder / CHECKPOINT, _digest(content) + b"\n" + content)

    @classmethod
    def read(cls, folder: Path) -> Checkpoint | None:
        """None if there is none, or if it is damaged."""
        path = folder / CHECKPOINT
        if not path.is_file():
            return None
        digest, _, content = path.read_bytes().partition(b"\n")
        if digest != _digest(content):
            note("The saved progress is damaged, so training starts again.")
            return None
        position, _, tensors = content.partition(b"\n")
        history, step, loss_sum = json.loads(position)
        return cls([Epoch(**epoch) for epoch in history], step, loss_sum, load(tensors))


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
