"""Dense networks by name."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from typing import Any, cast

from pydantic import ValidationError
from torch import nn

from ..cube.common.errors import CubeError, unknown
from .dense.compact import Compact
from .dense.contrastive_bridge import ContrastiveBridge
from .dense.cross_attention import CrossAttention
from .dense.deeplabv3plus import DeepLabV3Plus
from .dense.forest import Forest
from .dense.late_fusion import LateFusion
from .dense.layout import InputLayout
from .dense.maostfnet import MAOSTFNet
from .dense.network import DenseNetwork
from .dense.own import GIVEN_ARGUMENTS, OwnNetwork, checked_class, import_class
from .dense.stlrnet import STLRNet
from .dense.tempcnn import TempCNN
from .dense.transformer import Transformer
from .dense.tsvit import TSViT
from .dense.unet import UNet
from .dense.utae import UTAE

_NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "compact": Compact,
    "forest": Forest,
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
"""The built-in ones."""


def create(
    name: str,
    *,
    classes: int = 4,
    months: Sequence[int] = (6, 7, 8, 9),
    period: str = "month",
    channels: Sequence[str] | None = None,
    **options: Any,
) -> DenseNetwork:
    """A network with fresh weights.

    Parameters
    ----------
    name
        One of `NAMES`, a registered name, or `package.module:Class`.
    classes
        The size of the legend.
    months
        The calendar months of the time axis, in order.
    period
        month, half-month or 10d.
    channels
        Their names, optical ones first. By default, the sixteen of a default cube.
    **options
        `width`, `dropout`, and those of the network itself, which docs/models.md lists.
    """
    return build(name, classes, InputLayout.of(months, period, channels), options)


def register(name: str, module_type: type[nn.Module]) -> None:
    """Make a `torch.nn.Module` class of your own available by name, in this process.

    Its constructor is given `classes`, `channels` and `periods`, as counts, if it names them. It
    maps features shaped (batch, time, channel, y, x) to logits shaped (batch, classes, y, x).
    """
    name = model_name(name)
    if name in NAMES:
        raise CubeError(f"'{name}' is a built-in model. Register yours under another name.")
    _NETWORKS[name] = checked_class(module_type, name)


def model_name(text: object) -> str:
    """In one spelling. Letter case matters only in a path to a class."""
    name = str(text).strip()
    return name if ":" in name else name.lower()


def is_known(name: str) -> bool:
    """Whether the model can be built without importing anything."""
    return name in _NETWORKS


def build(name: str, classes: int, layout: InputLayout, options: dict[str, Any]) -> DenseNetwork:
    """As `create`. It imports a path to a class, so `name` must come from the user."""
    network_type = _network_type(name)
    if classes < 1:
        raise CubeError(f"A network needs at least one class, not {classes}.")
    if isinstance(network_type, type) and not issubclass(network_type, DenseNetwork):
        return OwnNetwork(network_type, classes, layout, **options)
    known = default_options(name)
    for option in options:
        if option not in known:
            raise unknown(f"{name} option", option, known)
    try:
        return cast(DenseNetwork, network_type(classes, layout, **options))
    except ValidationError as error:
        faults = "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        raise CubeError(f"Bad options for {name}. {faults}.") from None


def default_options(name: str) -> dict[str, Any]:
    """Each option that a network takes, with its default."""
    parameters = signature(_network_type(name)).parameters.values()
    return {
        each.name: each.default
        for each in parameters
        if each.name not in GIVEN_ARGUMENTS and each.default is not each.empty
    }


def _network_type(name: str) -> Callable[..., nn.Module]:
    if ":" in name and name not in _NETWORKS:
        _NETWORKS[name] = import_class(name)
    if name not in _NETWORKS:
        raise unknown("model", name, _NETWORKS)
    return _NETWORKS[name]
