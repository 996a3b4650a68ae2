"""Dense networks by name."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from typing import Any

from pydantic import ValidationError

from ..cube.common.errors import CubeError, unknown
from .dense.contrastive_bridge import ContrastiveBridge
from .dense.cross_attention import CrossAttention
from .dense.deeplabv3plus import DeepLabV3Plus
from .dense.late_fusion import LateFusion
from .dense.maostfnet import MAOSTFNet
from .dense.network import CALENDAR, DenseNetwork
from .dense.stlrnet import STLRNet
from .dense.tempcnn import TempCNN
from .dense.transformer import Transformer
from .dense.tsvit import TSViT
from .dense.unet import UNet
from .dense.utae import UTAE

_NETWORKS: dict[str, Callable[..., DenseNetwork]] = {
    "maostfnet": MAOSTFNet,
    "stlrnet": STLRNet,
    "stlrnet-teacher": partial(STLRNet, width=32),
    "unet": UNet,
    "deeplabv3plus": DeepLabV3Plus,
    "tempcnn": TempCNN,
    "transformer": Transformer,
    "utae": UTAE,
    "tsvit": TSViT,
    "late-fusion": LateFusion,
    "cross-attention": CrossAttention,
    "contrastive-bridge": ContrastiveBridge,
}
NAMES = tuple(_NETWORKS)


def create(
    name: str, *, classes: int = 4, months: Sequence[int] = (6, 7, 8, 9), **options: Any
) -> DenseNetwork:
    """A network with fresh weights.

    Parameters
    ----------
    name
        One of `NAMES`.
    classes
        The size of the legend.
    months
        The calendar months of the time axis, in order.
    **options
        `width`, `dropout`, and those of the network itself, which docs/models.md lists.
    """
    known = default_options(name)
    for option in options:
        if option not in known:
            raise unknown(f"{name} option", option, known)
    if classes < 1:
        raise CubeError(f"A network needs at least one class, not {classes}.")
    months = list(months)
    if not months or any(month not in CALENDAR for month in months):
        raise CubeError(f"Months must be one or more numbers from 1 to 12, not {months}.")
    try:
        return _NETWORKS[name](classes, months, **options)
    except ValidationError as error:
        faults = "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        raise CubeError(f"Bad options for {name}. {faults}.") from None


def default_options(name: str) -> dict[str, Any]:
    """Each option that a network takes, with its default."""
    if name not in _NETWORKS:
        raise unknown("model", name, NAMES)
    parameters = signature(_NETWORKS[name]).parameters.values()
    return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
