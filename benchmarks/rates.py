"""Each large network's rate on one core, with random weights, and its time for Jilin."""

import time

from common import labelled_cube
from predict import trained

from cropcube import models
from cropcube.cube.common.console import duration
from cropcube.cube.geo.window import Window
from cropcube.cube.store.store import Store
from cropcube.evaluation.prediction.engine import Engine
from cropcube.evaluation.prediction.stages import export_stages
from cropcube.evaluation.prediction.tiles import OVERLAP

JILIN_PIXELS = 1.912e9
TILE = 1024
SIDE = 256
WORKERS = (2, 16, 64)
# Their sizes, and so their rates, depend on the labels.
SIZED_BY_TRAINING = ("compact", "forest")


def seconds_for_a_square(run: models.DenseRun, store: Store) -> float:
    """Processor time for SIDE pixels square, in OpenVINO."""
    network = run.network
    times = tuple(range(len(run.card.periods)))
    engine = Engine(run, times, "cpu", export_stages(run, times, split_network=False))
    side = network.window or SIDE
    counts = store.read_bands(Window.square(0, 0, side), store.periods())
    batch = [each[None].repeat((SIDE // side) ** 2, 0) for each in counts]
    engine(batch)
    started = time.process_time()
    engine(batch)
    return time.process_time() - started


def main() -> None:
    cube = labelled_cube(4096)
    card = models.load(trained(cube, "maostfnet")).card
    for model in models.NAMES:
        if model in SIZED_BY_TRAINING:
            continue
        run = models.DenseRun.of(card.model_copy(update={"model": model}))
        seconds = seconds_for_a_square(run, Store.open(cube))
        # Halos and overlaps make the network see each pixel more than once.
        stretch = 1 + 2 * run.network.halo / TILE if run.network.halo else 1 / (1 - OVERLAP)
        whole = seconds * stretch**2 * JILIN_PIXELS / SIDE**2
        projected = ", ".join(f"{duration(whole / count)} on {count}" for count in WORKERS)
        print(f"{model}: {seconds:.2f} s for {SIDE} px square; Jilin in {projected}", flush=True)


if __name__ == "__main__":
    main()
