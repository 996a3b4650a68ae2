"""`cube predict` against the usual recipe, from cube to COG, as whole processes."""

import argparse
import os
import sys
from pathlib import Path

import rasterio
from common import CUBE_COMMAND, DATA, labelled_cube, scratch, timed
from targets import Targets

from cropcube import training

TIMES_FASTER = {"float32": 2.5, "int8": 7}


def trained(cube: Path, model: str) -> Path:
    """Briefly, but enough for its agreement in int8 to mean something."""
    recipe = DATA / "recipe.toml"
    recipe.write_text(
        "patch = 32\nbatch_size = 8\nepochs = 1\nsteps_per_epoch = 400\ndistil = false"
    )
    training.train(cube, model=model, recipe=recipe, out=(out := cube.with_suffix(f".{model}")))
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["maostfnet", "stlrnet"])
    parser.add_argument("--side", type=int, default=4096)
    arguments, targets = parser.parse_args(), Targets()
    cube, peer = labelled_cube(arguments.side), Path(__file__).with_name("peer_predict.py")
    for model in arguments.models:
        run, folder = trained(cube, model), scratch("maps")
        folder.mkdir()
        their_cost = timed(sys.executable, peer, run, cube, theirs := folder / "eager.tif")
        for precision in TIMES_FASTER if model == "maostfnet" else ["float32"]:
            ours = folder / f"{precision}.tif"
            cost = timed(
                CUBE_COMMAND, "predict", run, cube, "--out", ours, "--precision", precision
            )
            print(f"{model}, {precision}: cropcube {cost}; eager {their_cost}")
            ratio = their_cost.seconds / cost.seconds
            targets.at_least("times faster", ratio, TIMES_FASTER[precision])
            targets.at_most("GB a worker", cost.peak_bytes / 1e9 / (os.cpu_count() or 1), 4)
            with rasterio.open(ours) as one, rasterio.open(theirs) as other:
                targets.at_least("share of equal pixels", (one.read() == other.read()).mean(), 0.99)
    targets.exit()


if __name__ == "__main__":
    main()
