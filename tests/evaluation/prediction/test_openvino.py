import numpy as np
import pytest
import torch
from runs import PAPER_NETWORKS, read, untrained

from cropcube import evaluation, models
from cropcube.cube.geo.window import Window
from cropcube.cube.store.store import Store
from cropcube.evaluation.prediction.engine import Engine
from cropcube.evaluation.prediction.stages import export_stages
from cropcube.models.device import has_bfloat16


@pytest.mark.parametrize("model", PAPER_NETWORKS)
def test_every_network_runs_in_openvino_as_in_torch(trained_run, labelled_cube, tmp_path, model):
    options = {"window": 32} if "window" in models.default_options(model) else {}
    run = models.load(untrained(trained_run, labelled_cube, tmp_path, model, **options))
    network, times, store = run.network, (0, 1, 2, 3), Store.open(labelled_cube)
    window = Window(0, 0, network.window or 56, network.window or 40)
    counts = [each[None] for each in store.read_bands(window, store.periods())]
    exported = export_stages(run, times, split_network=False)
    expected = Engine(run, times, "cpu")(counts).probabilities
    found = Engine(run, times, "cpu", exported)(counts).probabilities
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert expected.std((0, 2, 3)).max() > 2e-3


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="the processor has no bfloat16")
def test_auto_takes_bfloat16_only_where_it_agrees(trained_run, labelled_cube, tmp_path):
    def predict(precision):
        out = tmp_path / f"{precision}.tif"
        report = evaluation.predict(
            trained_run, labelled_cube, out=out, runtime="openvino", precision=precision
        )
        return read(out), report.precision

    (auto, chosen), (exact, _) = predict("auto"), predict("float32")
    assert (auto == exact).mean() >= (0.998 if chosen == "bfloat16" else 1)
