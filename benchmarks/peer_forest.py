"""The usual forest: scikit-learn's 100 trees over a Dask array of features. Run by predict.py."""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np

from cropcube import cube

TRAINING_PIXELS = 20_000


def rows(features: np.ndarray) -> np.ndarray:
    """From (time, channel, y, x) to one row a pixel."""
    return np.nan_to_num(features.reshape(-1, features[0, 0].size).T)


def fit(path: Path, labels: str, out: Path) -> None:
    from sklearn.ensemble import RandomForestClassifier

    corner = cube.open(path).isel(y=slice(1024), x=slice(1024))
    classes = corner[f"labels_{labels}"].values.ravel()
    chosen = np.random.default_rng(0).choice(np.flatnonzero(classes != 255), TRAINING_PIXELS)
    forest = RandomForestClassifier(100, min_samples_leaf=5, random_state=0)
    forest.fit(rows(corner["features"].values)[chosen], classes[chosen])
    out.write_bytes(pickle.dumps(forest))


def classify(features: np.ndarray, forest: Any) -> np.ndarray:
    return forest.predict(rows(features)).reshape(features.shape[-2:]).astype(np.uint8)


def main(model: str, path: str, out: str) -> None:
    forest = pickle.loads(Path(model).read_bytes())
    dataset = cube.open(path)
    features = dataset["features"].data.rechunk((-1, -1, 512, 512))
    classes = features.map_blocks(
        lambda block: classify(block, forest), drop_axis=(0, 1), meta=np.empty((0, 0), np.uint8)
    )
    image = dataset["sar_count"][0].copy(data=classes.compute())
    image.rio.to_raster(out, driver="COG", compress="deflate")


if __name__ == "__main__":
    main(*sys.argv[1:])
