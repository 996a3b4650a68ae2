import numpy as np
import pandas as pd
import pytest
from archive import CRS, pixel_box
from class_maps import write_map
from pyproj import Transformer
from scipy import ndimage

from cropcube import evaluation

CROPS = ("rice", "maize", "soybean")


@pytest.fixture
def land(tmp_path):
    """A map whose errors favour rice, its classes, and the true ones."""
    random = np.random.default_rng(0)
    noise = ndimage.gaussian_filter(random.normal(size=(300, 300)), 4)
    truth = np.digitize(noise, np.quantile(noise, [0.25, 0.85]))
    mistakes = random.choice(3, truth.shape, p=[0.6, 0.2, 0.2])
    mapped = np.where(random.random(truth.shape) < 0.25, mistakes, truth)
    return write_map(tmp_path / "map.tif", mapped, CROPS), mapped, truth


@pytest.fixture
def labelled(land, tmp_path):
    evaluation.sample(land[0], size=400, out=tmp_path / "drawn.csv")
    points = pd.read_csv(tmp_path / "drawn.csv")
    x, y = Transformer.from_crs(4326, CRS, always_xy=True).transform(points.lon, points.lat)
    west, _, _, north = pixel_box(0, 0, 1, 1).bounds
    places = np.int_((north - y) / 10), np.int_((x - west) / 10)
    assert (np.take(CROPS, land[1][places]) == points.map_class).all()
    return points.assign(reference=np.take(CROPS, land[2][places]))
