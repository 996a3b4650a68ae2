"""Choosing a device and budgeting its memory. CUDA is imitated: no test runs on a GPU."""

import pytest
import torch

from cropcube import models
from cropcube.cube import CubeError
from cropcube.models import device
from cropcube.models.dense.memory import training_bytes_per_pixel
from cropcube.training.dense import sizes
from cropcube.training.dense.recipe import Recipe


@pytest.fixture
def two_cards(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(device, "_run_one_kernel", lambda device: None)


def test_a_working_card_is_the_default(two_cards):
    chosen = [str(device.choose_device(name)) for name in (None, "CUDA:1", "cpu")]
    assert chosen == ["cuda", "cuda:1", "cpu"]
    with pytest.raises(CubeError, match="last GPU of this machine is cuda:1"):
        device.choose_device("cuda:2")
    with pytest.raises(CubeError, match="Unknown device 'gpu'"):
        device.choose_device("gpu")


def test_a_card_that_torch_was_not_built_for(two_cards, monkeypatch, capsys):
    def fail(device):
        raise RuntimeError("CUDA error: no kernel image is available\nMore lines")

    monkeypatch.setattr(device, "_run_one_kernel", fail)
    with pytest.raises(CubeError, match=r"no kernel image is available\)\. Install a build"):
        device.choose_device("cuda")
    assert device.choose_device().type == "cpu"
    assert "Using the CPU, because" in capsys.readouterr().err


def test_apples_gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(CubeError, match="no Apple GPU"):
        device.choose_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert device.choose_device("mps").type == "mps"


def test_each_network_gets_a_batch_that_fits(monkeypatch):
    monkeypatch.setattr(sizes, "memory_bytes", lambda device: 24e9)
    card = torch.device("cuda")
    batches = {}
    for name in ("maostfnet", "tsvit"):
        pixel_bytes = training_bytes_per_pixel(models.create(name))
        batches[name] = sizes.sizes(Recipe(), 256, 1000, pixel_bytes, card).batch
    # Published: 2,675 MB for four patches of MAOSTFNet. TSViT needs about four times that.
    assert 0.4 < batches["maostfnet"] * 2675e6 / 4 / 24e9 < 0.55
    assert 2 <= batches["tsvit"] <= batches["maostfnet"] / 4
    monkeypatch.setattr(sizes, "memory_bytes", lambda device: 8e9)
    assert sizes.side_that_fits(256, pixel_bytes, card) == 128
