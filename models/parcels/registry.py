"""The parcel models by name."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ...cube.common.console import note
from ...cube.common.errors import CubeError, unknown
from ...cube.parcels.columns import OPTICAL, RADAR, SENSORS
from ...cube.parcels.table import ParcelTable
from .blocks import Architecture, Shape
from .boosting import Boosting
from .elects import ELECTS
from .gcat import GCAT
from .gru import GRUClassifier
from .inputs import Batch, Inputs
from .ltae import LTAE

_NETWORKS: dict[str, Callable[[Shape, Architecture], nn.Module]] = {
    "gcat": GCAT,
    "gcat-tq": partial(GCAT, embeds_cloud=True),
    "q-gcat": partial(GCAT, embeds_cloud=True, gates_on_quality=True),
    "ungated": partial(GCAT, gated=False),
    "s1-gru": lambda shape, architecture: GRUClassifier(shape._replace(optical=0), architecture),
    "s2-gru": lambda shape, architecture: GRUClassifier(shape._replace(radar=0), architecture),
    "feature-fusion": GRUClassifier,
    "ltae": LTAE,
    "elects": ELECTS,
}
MODELS = (*_NETWORKS, "boosting", "decision-fusion", "ensemble")
_READ_CLOUD = ("gcat-tq", "q-gcat")
_READS_ONLY = {"s1-gru": RADAR, "s2-gru": (OPTICAL,)}


class Ensemble(nn.Module):
    """The mean of the probabilities of members that were trained apart."""

    def __init__(self, members: dict[str, nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleDict(members)

    def forward(self, batch: Batch, cutoffs: Tensor) -> Tensor:
        each = [member(batch, cutoffs).float().log_softmax(-1) for member in self.members.values()]
        return torch.stack(each).logsumexp(0) - np.log(len(each))


def create(
    name: str, inputs: Inputs, classes: int, stages: int, architecture: Architecture
) -> Ensemble:
    """An untrained model for the sensors and bands of `inputs`. Most have one member."""
    widths = {sensor == OPTICAL: len(stream.columns) for sensor, stream in inputs.streams.items()}
    shape = Shape(widths.get(True, 0), widths.get(False, 0), classes)
    return Ensemble(
        {
            member: _NETWORKS[member](shape, architecture)
            if member in _NETWORKS
            else Boosting(stages, classes)
            for member in _members(name, inputs.streams)
        }
    )


def sensors_read(name: str, available: Collection[str]) -> list[str]:
    """Those of a table's sensors that a model reads."""
    if name not in MODELS:
        raise unknown("parcel model", name, MODELS)
    sensors = [sensor for sensor in _READS_ONLY.get(name, SENSORS) if sensor in available]
    if not sensors:
        needed = "Sentinel-2" if OPTICAL in _READS_ONLY[name] else "Sentinel-1"
        raise CubeError(f"{name} needs {needed}, which the table lacks. Choose another --model.")
    return sensors[:1] if name == "elects" else sensors


def reads_cloud(name: str, table: ParcelTable) -> bool:
    """Whether the model is a quality variant, and the table has cloud cover to give it."""
    if name not in _READ_CLOUD:
        return False
    if not (known := OPTICAL in table.series and table.series[OPTICAL].has_cloud):
        note(f"The table has no Sentinel-2 `cloud` column, so {name} takes every date as clear.")
    return known


def _members(name: str, sensors: Collection[str]) -> list[str]:
    if name == "decision-fusion":
        return [gru for gru in ("s2-gru", "s1-gru") if set(_READS_ONLY[gru]) & set(sensors)]
    return ["gcat", "ltae", "boosting"] if name == "ensemble" else [name]
