"""Each network's rate on one core, with random weights, and the time of Jilin that follows."""

import time

from common import labelled_cube
from predict import trained

from cropcube import models
from cropcube.cube.common.console import duration
from cropcube.cube.geo.window import Window
from cropcube.cube.store.store import Store
from cropcube.evaluation.prediction.runtimes import Engine, export
from cropcube.evaluation.prediction.tiles import OVERLAP

JILIN_PIXELS, TILE, SIDE, WORKERS = 1.912e9, 1024, 256, (2, 16, 64)


def main() -> None:
    store = Store.open(cube := labelled_cube(4096))
    card = models.load(trained(cube, "maostfnet")).card
    for model in models.NAMES:
        run = models.DenseRun.of(card.model_copy(update={"model": model}))
        engine = Engine(run.card, b"", card.months, export(run, card.months))
        side = run.network.window or SIDE
        counts = store.counts(Window.square(0, 0, side), store.months())
        batch = [each[None].repeat((SIDE // side) ** 2, 0) for each in counts]
        engine(*batch)
        started = time.process_time()
        engine(*batch)
        seconds = time.process_time() - started
        # Halos and overlaps make the network see each pixel more than once.
        stretch = 1 + 2 * run.network.halo / TILE if run.network.halo else 1 / (1 - OVERLAP)
        whole = seconds * stretch**2 * JILIN_PIXELS / SIDE**2
        projected = ", ".join(f"{duration(whole / count)} on {count}" for count in WORKERS)
        print(f"{model}: {seconds:.2f} s for {SIDE} px square; Jilin in {projected}", flush=True)


if __name__ == "__main__":
    main()
