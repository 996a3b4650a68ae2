"""Whether fused labels and distillation help a July-August STLRNet, on simulated true crops."""

from pathlib import Path

import numpy as np
from common import DATA, simulated

from cropcube import cube, evaluation, training

SEEDS = (0, 1, 2)
SOURCES = ("primary", "secondary", "coarse")
RECIPE = """
model = "stlrnet"
months = [7, 8]
patch = 32
batch_size = 16
epochs = 6
steps_per_epoch = 100
learning_rate = 4e-3
cpu_bfloat16 = false
hide_observations = false
"""
# Each arm's label sources, and whether it has a teacher. Each is compared with the one before.
ARMS = {"one": (SOURCES[:1], False), "fused": (SOURCES, False), "distilled": (SOURCES, True)}


def noisy_cube(folder: Path) -> Path:
    """The three label maps get 9%, 30% and 45% of the fields wrong."""
    files = simulated("noisy", label_noise=3)
    path = folder / "cube.zarr"
    cube.build(region=files.region, year=files.year, catalog=files.catalog, out=path)
    for name in (*SOURCES, "truth"):
        cube.labels(path, name, files.labels(name), codes=files.codes(name))
    cube.split(path, labels=SOURCES)
    return path


def main() -> None:
    folder = DATA / "supervision"
    path = noisy_cube(folder)
    earlier = None
    for arm, (labels, distil) in ARMS.items():
        recipe = folder / f"{arm}.toml"
        recipe.write_text(f"{RECIPE}distil = {str(distil).lower()}")
        scores = []
        for seed in SEEDS:
            run = folder / f"{arm}-{seed}"
            map = folder / f"{arm}-{seed}.tif"
            training.train(path, labels=labels, recipe=recipe, seed=seed, out=run)
            evaluation.predict(run, path, out=map)
            baseline = earlier and folder / f"{earlier}-{seed}.tif"
            result = evaluation.evaluate(map, path, against="truth", baseline=baseline)
            scores.append(result.macro_f1)
            gain = result.baseline.get("macro_f1")
            if gain:
                low, high = gain.interval
                print(f"  seed {seed}: {gain.difference:+.3f} ({low:+.3f} to {high:+.3f})")
        print(f"{arm}: macro F1 {np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}", flush=True)
        earlier = arm


if __name__ == "__main__":
    main()
