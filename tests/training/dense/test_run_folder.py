"""A run is replaced only when asked and complete, resumes, and notices damage."""

import json
import os
import shutil
import signal

import numpy as np
import pytest
import torch
from archive import write_raster
from runs import radar_cube, weights

from cropcube import cube, models
from cropcube.cube import CubeError
from cropcube.models.verify import verify_run
from cropcube.training import loop
from cropcube.training.checkpoint import CHECKPOINT
from cropcube.training.dense import sizes


@pytest.fixture
def steps(monkeypatch):
    """Records each step's number and batch size, and presses Ctrl-C during `steps.stop_at`."""
    step = loop._Trainer.step

    def recorded(trainer, batch, number):
        recorded.taken.append((number, len(batch["labels"])))
        if number == recorded.stop_at:
            recorded.stop_at = None
            signal.raise_signal(signal.SIGINT)
        return step(trainer, batch, number)

    recorded.taken = []
    recorded.stop_at = None
    monkeypatch.setattr(loop._Trainer, "step", recorded)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield recorded
    signal.signal(signal.SIGINT, usual)


def test_an_interrupted_overwrite_keeps_the_old_run_and_resumes_at_its_step(train_small, steps):
    old = weights(train_small())
    again = {"steps_per_epoch": 4, "overwrite": True}
    steps.taken.clear()
    steps.stop_at = 1
    with pytest.raises(KeyboardInterrupt):
        train_small(**again)
    assert weights(train_small()) == old
    resumed = train_small(**again)
    assert [number for number, _ in steps.taken] == [0, 1, 2, 3]
    assert weights(resumed) == weights(train_small(out="unbroken", **again)) != old


def test_a_diverging_overwrite_keeps_the_old_run(train_small):
    run = train_small()
    before = {path.name: path.read_bytes() for path in run.iterdir() if path.is_file()}
    with pytest.raises(CubeError, match="diverged"):
        train_small(settings="learning_rate = 1e30\n[options]\nwidth = 4", overwrite=True, epochs=2)
    assert {name: (run / name).read_bytes() for name in before} == before


def test_training_resumes_on_a_machine_with_other_memory(train_small, steps, monkeypatch):
    adaptive = {"batch_size": None, "patch": None, "steps_per_epoch": 3}
    steps.stop_at = 0
    with pytest.raises(KeyboardInterrupt):
        train_small(**adaptive)
    monkeypatch.setattr(sizes, "memory_bytes", lambda device: 3e6)
    train_small(**adaptive)
    assert steps.taken == [(0, 4), (1, 2), (2, 2)]


@pytest.mark.parametrize("name", [CHECKPOINT, "sizes.json", "settings.json"])
def test_damaged_work_in_progress_changes_nothing(train_small, steps, tmp_path, name):
    steps.stop_at = 0
    with pytest.raises(KeyboardInterrupt):
        train_small()
    (path,) = (tmp_path / "run").rglob(name)
    os.truncate(path, path.stat().st_size // 2)
    assert weights(train_small()) == weights(train_small(out="clean"))


def test_a_damaged_cache_is_derived_again(train_small, small_cube):
    first = weights(train_small())
    caches = list(small_cube.rglob("*.npz"))
    assert len(caches) == 2
    os.truncate(caches[0], 100)
    content = bytearray(caches[1].read_bytes())
    content[150] ^= 4
    caches[1].write_bytes(content)
    assert weights(train_small(out="again")) == first


def test_a_run_follows_the_contents_of_its_cube_and_not_its_path(
    train_small, small_cube, tmp_path, steps
):
    train_small()
    moved = shutil.move(small_cube, tmp_path / "moved.zarr")
    steps.taken.clear()
    train_small(moved)
    assert not steps.taken
    with pytest.raises(CubeError, match=r"out of date: it learned from other imagery"):
        train_small(radar_cube(tmp_path / "other", seed=1))
    stripes = write_raster(tmp_path / "stripes.tif", np.uint8(np.indices((64, 64))[0] // 4 % 2 + 1))
    cube.labels(moved, "crops", stripes, codes="1=rice,2=maize", overwrite=True)
    with pytest.raises(CubeError, match=r"out of date: it learned from other labels\."):
        train_small(moved)


def test_nothing_of_the_users_is_replaced(train_small, small_cube, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "settings.json").write_text("{}")
    for out in ("mine", small_cube.name):
        with pytest.raises(CubeError, match="not a run"):
            train_small(out=out, overwrite=True)
    run = train_small()
    (run / "settings.json").write_text('{"mine": 1}')
    train_small(seed=1, overwrite=True)
    assert json.loads((run / "settings.json").read_text()) == {"mine": 1}
    with pytest.raises(CubeError, match="also an input"):
        train_small(from_run=run, overwrite=True)


def test_damage_to_a_run_is_named_and_can_be_overwritten(train_small):
    run = train_small()
    assert verify_run(run).has_checksum
    content = bytearray(weights(run))
    content[-1] ^= 1
    (run / "weights.safetensors").write_bytes(content)
    for read in (models.load, verify_run, lambda _: train_small()):
        with pytest.raises(CubeError, match=r"weights\.safetensors is damaged"):
            read(run)
    os.truncate(run / "card.json", 40)
    with pytest.raises(CubeError, match=r"card\.json is damaged"):
        verify_run(run)
    (train_small(overwrite=True) / "epochs.csv").unlink()
    with pytest.raises(CubeError, match=r"epochs\.csv is damaged"):
        verify_run(run)


def test_training_goes_on_when_compiling_fails(train_small, monkeypatch, capsys):
    def broken(*arguments):
        raise RuntimeError("fatal error: Python.h: No such file or directory")

    monkeypatch.setattr(torch, "compile", lambda function: broken)
    runs = [
        train_small(out=switch, settings=f"compile = {switch}\n[options]\nwidth = 4")
        for switch in ("true", "false")
    ]
    assert weights(runs[0]) == weights(runs[1])
    assert capsys.readouterr().err.count("Python.h") == 1
