"""The parcel models by name."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ...cube.common.console import note
from ...cube.common.errors import CubeError, unknown
from ...cube.parcels.columns import OPTICAL, RADAR, SENSORS
from ...cube.parcels.table import ParcelTable
from .attention import AttentionClassifier
from .blocks import Architecture, Shape
from .boosting import Boosting
from .compact import CompactClassifier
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
_WHITENED: dict[str, Callable[[Inputs, int, Architecture], nn.Module]] = {
    "compact": CompactClassifier,
    "attention": AttentionClassifier,
}
MODELS = (*_NETWORKS, *_WHITENED, "boosting", "decision-fusion", "ensemble")
_ENSEMBLE = ("attention", "compact")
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
    name: str,
    inputs: Inputs,
    classes: int,
    stages: int,
    architecture: Architecture,
    members: Sequence[str] | None = None,
) -> Ensemble:
    """An untrained model for the sensors and bands of `inputs`. Most have one member."""
    optical = inputs.streams.get(OPTICAL)
    radar = [stream for sensor, stream in inputs.streams.items() if sensor != OPTICAL]
    shape = Shape(
        optical=len(optical.columns) if optical else 0,
        radar=len(radar[0].columns) if radar else 0,
        classes=classes,
    )
    modules = {}
    for member in members or _members(name, inputs.streams):
        if member == "boosting":
            modules[member] = Boosting(stages, classes)
        elif member in _WHITENED:
            modules[member] = _WHITENED[member](inputs, classes, architecture)
        else:
            modules[member] = _NETWORKS[member](shape, architecture)
    return Ensemble(modules)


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
    known = OPTICAL in table.series and table.series[OPTICAL].has_cloud
    if not known:
        note(f"The table has no Sentinel-2 `cloud` column, so {name} takes every date as clear.")
    return known


def _members(name: str, sensors: Collection[str]) -> list[str]:
    if name == "decision-fusion":
        return [gru for gru in ("s2-gru", "s1-gru") if set(_READS_ONLY[gru]) & set(sensors)]
    return list(_ENSEMBLE) if name == "ensemble" else [name]
