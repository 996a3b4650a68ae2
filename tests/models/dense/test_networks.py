"""What every dense network promises."""

import copy
import re

import pytest
import torch
from runs import PAPER_NETWORKS
from torch.utils.flop_counter import FlopCounterMode

from cropcube import models
from cropcube.cube.common.errors import CubeError

every_network = pytest.mark.parametrize("name", PAPER_NETWORKS)
PER_SAMPLE = torch.tensor([[True, False, False, True], [False, True, True, True]])


def small(name, width=4, **options):
    torch.manual_seed(0)
    if name == "tsvit":
        options["depth"] = 1
    return models.create(name, classes=3, width=width, dropout=0, **options)


def features(batch=2, time=4, height=16, width=16):
    generator = torch.Generator().manual_seed(1)
    return torch.randn(batch, time, 16, height, width, generator=generator)


def parameters(name, **options):
    with torch.device("meta"):
        return sum(weights.numel() for weights in models.create(name, **options).parameters())


def test_stlrnet_has_the_published_parameters():
    assert (parameters("stlrnet"), parameters("stlrnet-teacher")) == (443_141, 780_549)


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("maostfnet", 3.752),
        ("transformer", 3.733),
        ("unet", 2.944),
        ("deeplabv3plus", 3.139),
        ("tempcnn", 2.942),
    ],
)
def test_published_parameters(name, millions):
    assert round(parameters(name) / 1e6, 3) == millions


@pytest.mark.parametrize(
    ("name", "flops"), [("stlrnet", 11_309_285_376), ("stlrnet-teacher", 19_105_579_008)]
)
def test_published_operations(name, flops):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        models.create(name).eval()(torch.empty(1, 4, 16, 256, 256))
    assert counter.get_total_flops() == flops


@every_network
def test_odd_sizes_equal_the_padded_image(name):
    network, images = small(name).eval(), features(height=13, width=27)
    padded = torch.nn.functional.pad(images, (0, -27 % network.stride, 0, -13 % network.stride))
    assert network(images).shape == (2, 3, 13, 27)
    torch.testing.assert_close(network(images), network(padded)[..., :13, :27])
    assert network(features(1, 4, 1, 1)).shape == (1, 3, 1, 1)


@every_network
@pytest.mark.parametrize("visible", [PER_SAMPLE[0], PER_SAMPLE], ids=["shared", "per-sample"])
def test_hidden_months_change_neither_outputs_nor_statistics(name, visible):
    network, images = small(name), features()
    twin = copy.deepcopy(network)
    poisoned = images.masked_fill(~visible.expand(2, 4)[..., None, None, None], torch.nan)
    logits = twin(poisoned, visible=visible)
    assert torch.equal(network(images, visible=visible), logits)
    torch.testing.assert_close(network.state_dict(), twin.state_dict(), rtol=0, atol=0)
    logits.square().sum().backward()
    assert all(p.grad.isfinite().all() for p in twin.parameters() if p.grad is not None)


@every_network
def test_every_weight_learns(name):
    network = small(name, width=8).double()
    outputs = network.outputs(features().double())
    parts = [outputs.logits, outputs.boundary, outputs.auxiliary]
    sum((part * torch.randn_like(part)).sum() for part in parts if part is not None).backward()
    before = copy.deepcopy(dict(network.named_parameters()))
    torch.optim.SGD(network.parameters(), 1).step()
    changes = {key: (each - before[key]).abs().max() for key, each in network.named_parameters()}
    unchanged = [key for key, change in changes.items() if not change > 1e-10]
    # Only biases that a softmax cancels stay, and in U-TAE those before a batch norm.
    cancelled = r"(key|scorer|scorer\.3)\.bias"
    if name == "utae":
        cancelled = r"^(attention\.(norm|values|keys|merge\.0)|(decoder|head).*\.0)\.bias"
    assert [key for key in unchanged if not re.search(cancelled, key)] == []


@every_network
@pytest.mark.parametrize(
    ("months", "period"), [((6, 7), "10d"), ((*range(9, 13), *range(1, 11)), "month")]
)
def test_other_periods_and_channels(name, months, period):
    network = small(name, 8, months=months, period=period, channels=["B8A", "NDVI", "VH"]).eval()
    series = torch.randn(1, len(months) * (3 if period == "10d" else 1), 3, 16, 16)
    assert network(series).shape == (1, 3, 16, 16)
    if network.temporal:
        image = series[:, :1]
        same_month = 1 if period == "10d" else 12
        assert not torch.equal(network(image, times=[0]), network(image, times=[same_month]))


def test_months_name_their_ten_day_periods():
    network = small("stlrnet", period="10d").eval()
    july = features(time=3)
    assert torch.equal(network(july, months=[7]), network(july, times=[3, 4, 5]))


@pytest.mark.parametrize("name", [name for name in PAPER_NETWORKS if small(name).temporal])
def test_a_mask_equals_leaving_the_months_out(name):
    network, images = small(name), features()
    twin = copy.deepcopy(network)
    masked = network(images, visible=PER_SAMPLE[0].expand(2, 4))
    torch.testing.assert_close(masked, twin(images[:, [0, 3]], (6, 9)), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(network.state_dict(), twin.state_dict())

    together = network.eval().outputs(images, visible=PER_SAMPLE)
    for sample, visible in enumerate(PER_SAMPLE):
        alone = network.outputs(images[sample : sample + 1], visible=visible)
        for field in ("logits", "gate", "attention"):
            if getattr(alone, field) is not None:
                torch.testing.assert_close(
                    getattr(together, field)[sample], getattr(alone, field)[0]
                )
    if together.attention is not None:
        assert not together.attention[~PER_SAMPLE].any()
        assert torch.allclose(together.attention.sum(1), torch.tensor(1.0))


@pytest.mark.parametrize("name", [name for name in PAPER_NETWORKS if small(name).halo])
def test_the_halo_is_enough_and_no_wider_than_needed(name):
    network = small(name, width=2).double().eval()
    halo, stride = network.halo, network.stride
    assert halo % stride == 0 and network.window is None
    start = halo + stride
    core = slice(start, start + stride)
    for transposed in (False, True):
        strip = features(1, 4, stride, 2 * start + stride).double().requires_grad_()

        def logits(images, transposed=transposed):
            return network(images.mT).mT if transposed else network(images)

        whole = logits(strip)[..., core]
        tile = logits(strip[..., stride:-stride])[..., halo:-halo]
        torch.testing.assert_close(tile, whole, rtol=0, atol=1e-12)

        # Distant pixels matter too little to show in outputs, but their gradients are not zero.
        (gradient,) = torch.autograd.grad(whole.sum(), strip)
        seen = gradient.flatten(0, 3).any(0).nonzero()
        assert halo - stride < max(core.start - seen.min(), seen.max() + 1 - core.stop) <= halo


@pytest.mark.parametrize("name", ["deeplabv3plus", "utae", "tsvit"])
def test_windowed_networks_declare_a_window(name):
    network = small(name, window=32)
    assert (network.window, network.halo) == (32, None)


def test_tsvit_keeps_each_window_to_itself_and_in_place():
    network, images = small("tsvit").eval(), features(height=32, width=48)
    torch.testing.assert_close(network(images)[..., 16:, 16:32], network(images[..., 16:, 16:32]))


@every_network
def test_memory_format_changes_nothing(name):
    network, images = small(name).eval(), features()
    expected = network(images)
    images = images.permute(0, 1, 3, 4, 2).contiguous().permute(0, 1, 4, 2, 3)
    torch.testing.assert_close(network.to(memory_format=torch.channels_last)(images), expected)


@every_network
def test_learns_a_simple_rule(name):
    network, images = small(name, width=8), features()
    labels = torch.tensor([[0, 1], [2, 0]]).repeat_interleave(8, 0).repeat_interleave(8, 1)
    labels = torch.stack([labels, (labels + 1) % 3])
    images[:, 1:3, [0, 12]] += 4 * (labels[:, None, None] - 1)
    optimiser = torch.optim.Adam(network.parameters(), 0.02, fused=True)
    for _ in range(20):
        optimiser.zero_grad()
        logits = network(images)
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimiser.step()
    assert (logits.argmax(1) == labels).float().mean() > 0.9


@pytest.mark.parametrize(
    "name",
    [
        name if name == "maostfnet" else pytest.param(name, marks=pytest.mark.acceptance)
        for name in PAPER_NETWORKS
    ],
)
def test_exports_with_any_multiple_of_the_stride(name):
    network = small(name).eval()
    step = network.window if name == "tsvit" else network.stride
    height, width = (step * torch.export.Dim(side, min=2, max=1024) for side in ("y", "x"))
    exported = torch.export.export(
        network, (features(1, 4, 32, 48),), dynamic_shapes=({3: height, 4: width},), strict=False
    )
    images = features(1, 4, 64, 32)
    torch.testing.assert_close(exported.module()(images), network(images))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "moastfnet"}, "Did you mean 'maostfnet'"),
        ({"name": "unet", "widht": 8}, "Did you mean 'width'"),
        ({"name": "unet", "width": 0}, "width"),
        ({"name": "unet", "dropout": "lots"}, "dropout"),
        ({"name": "utae", "width": 6}, "multiple of 4"),
        ({"name": "unet", "months": (0, 1)}, "1 to 12"),
        ({"name": "late-fusion", "channels": ["NDVI"]}, "needs a channel of Sentinel-1"),
        ({"name": "unet", "channels": ["VV", "NDVI"]}, "optical ones before"),
        ({"name": "unet", "classes": 0}, "at least one class"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(CubeError, match=message):
        models.create(**arguments)


@pytest.mark.parametrize(
    ("name", "time", "arguments", "message"),
    [
        ("stlrnet", 2, {}, "must be shaped"),
        ("stlrnet", 2, {"months": torch.tensor([12, 13])}, "must be among"),
        ("stlrnet", 4, {"visible": [True, False]}, "must be shaped"),
        ("stlrnet", 4, {"visible": [[True] * 4, [False] * 4]}, "hides every month"),
        ("unet", 2, {"months": (7, 8)}, "exactly the months"),
    ],
)
def test_bad_inputs_are_refused(name, time, arguments, message):
    with pytest.raises(CubeError, match=message):
        small(name)(features(time=time), **arguments)
