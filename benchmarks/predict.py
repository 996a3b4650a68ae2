"""`cube predict` against the usual recipes, from cube to COG, as whole processes."""

import argparse
import os
import sys
from pathlib import Path

import peer_forest
import rasterio
from common import CUBE_COMMAND, DATA, Cost, labelled_cube, scratch, timed
from targets import Targets

from cropcube import training

CORES = os.cpu_count() or 1
EAGER_PEER = Path(__file__).with_name("peer_predict.py")


def trained(cube: Path, model: str) -> Path:
    """The papers' network only briefly, but enough for its agreement to mean something."""
    out = cube.with_suffix(f".{model}")
    if model == "compact":
        training.train(cube, out=out)
    else:
        recipe = DATA / "recipe.toml"
        recipe.write_text("patch = 32\nbatch_size = 8\nepochs = 1\nsteps_per_epoch = 400")
        training.train(cube, model=model, recipe=recipe, out=out)
    return out


def predicted(run: Path, cube: Path, out: Path, *options: str) -> Cost:
    cost = timed(CUBE_COMMAND, "predict", run, cube, "--out", out, "--overwrite", *options)
    print(f"{run.suffix[1:]} {' '.join(options)}: {cost}")
    return cost


def equal_share(first: Path, second: Path) -> float:
    with rasterio.open(first) as one, rasterio.open(second) as other:
        return float((one.read() == other.read()).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=4096)
    parser.add_argument("--without-maostfnet", action="store_true", help="which takes ten minutes")
    arguments = parser.parse_args()
    targets = Targets()
    cube = labelled_cube(arguments.side)
    compact = trained(cube, "compact")
    maps = scratch("maps")
    maps.mkdir()
    os.environ["XDG_CACHE_HOME"] = str(scratch("cache"))

    small = predicted(compact, labelled_cube(512), maps / "small.tif")
    targets.at_most("seconds for 512 px", small.seconds, 4)
    print("With the export:", end=" ")
    predicted(compact, cube, maps / "compact.tif")
    ours = predicted(compact, cube, maps / "compact.tif")
    targets.at_most("GB a worker", ours.peak_bytes / 1e9 / CORES, 1)

    peer_forest.fit(cube, "primary", maps / "forest.pickle")
    peer = (sys.executable, peer_forest.__file__, maps / "forest.pickle", cube, maps / "forest.tif")
    forest = timed(*peer)
    print(f"scikit-learn's forest under Dask: {forest}")
    targets.at_least("times faster than the forest", forest.seconds / ours.seconds, 2.5)
    same = equal_share(maps / "compact.tif", maps / "forest.tif")
    targets.at_least("share of pixels equal to the forest's", same, 0.85)

    if not arguments.without_maostfnet:
        maostfnet = trained(cube, "maostfnet")
        eager = timed(sys.executable, EAGER_PEER, maostfnet, cube, maps / "eager.tif")
        print(f"Eager MAOSTFNet windows: {eager}")
        targets.at_least("times faster, compact", eager.seconds / ours.seconds, 30)
        for precision, times_faster in {"auto": 5, "int8": 7}.items():
            out = maps / f"{precision}.tif"
            cost = predicted(maostfnet, cube, out, "--precision", precision)
            targets.at_least("times faster", eager.seconds / cost.seconds, times_faster)
            targets.at_most("GB a worker", cost.peak_bytes / 1e9 / CORES, 4)
            targets.at_least("share of equal pixels", equal_share(out, maps / "eager.tif"), 0.99)
    targets.exit()


if __name__ == "__main__":
    main()
