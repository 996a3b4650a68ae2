"""What differs on machines that the tests do not run on, by stand-ins."""

from pathlib import Path

import pytest
import torch
from filelock import FileLock

from cropcube import evaluation, models
from cropcube.cube.store.store import Store
from cropcube.evaluation.prediction import engine, runtime
from cropcube.evaluation.prediction.scratch import Scratch


@pytest.mark.acceptance
def test_beside_a_gpu_int8_is_still_checked_in_openvino(trained_run, labelled_cube, monkeypatch):
    """On the GPU, PyTorch would be compared with itself."""
    monkeypatch.setattr(engine, "choose_device", lambda name: torch.device(name or "cuda"))
    monkeypatch.setattr(runtime, "quantise", lambda exported, samples: exported)
    store = Store.open(labelled_cube)
    plain = engine.Engine(models.load(trained_run), (0, 1, 2, 3))
    assert plain.on_accelerator
    chosen = runtime.choose_runtime(plain, store, store.periods(), "auto", "int8", is_local=True)
    assert chosen.engine.exported and not chosen.engine.on_accelerator


def test_a_map_resumes_where_a_lock_deletes_its_file_as_on_windows(
    trained_run, labelled_cube, tmp_path, monkeypatch
):
    release = FileLock._release
    write = Scratch.write

    def release_and_delete(lock):
        release(lock)
        Path(lock.lock_file).unlink(missing_ok=True)

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(FileLock, "_release", release_and_delete)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Scratch, "write", write_and_stop)
        evaluation.predict(trained_run, labelled_cube, out=tmp_path / "map.tif", workers=1)
    monkeypatch.setattr(Scratch, "write", lambda *_: pytest.fail("the tile was predicted again"))
    evaluation.predict(trained_run, labelled_cube, out=tmp_path / "map.tif", workers=1)
    assert (tmp_path / "map.tif").is_file()
