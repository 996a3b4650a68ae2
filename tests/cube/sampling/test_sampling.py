import shutil

import numpy as np
import pytest
from archive import SIDE, stored, write_raster
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.utils.data import DataLoader

from cropcube import cube
from cropcube.cube import CubeError
from cropcube.cube.common.runner import Runner
from cropcube.cube.labelling.stack import LabelStack
from cropcube.cube.sampling.blocks import Blocks, ZoneCounts, assign_by_quota
from cropcube.cube.sampling.index import patch_index
from cropcube.cube.sampling.labelled import LabelledCube
from cropcube.cube.sampling.statistics import normalisation, training_moments
from cropcube.cube.store.store import Store


@given(st.integers(0, 999), st.integers(5, 16), st.integers(1, 2))
def test_subsets_are_a_buffer_apart(seed, side, buffer):
    assigned = np.random.default_rng(seed).integers(3, size=(4, 5), dtype=np.uint8)
    blocks = Blocks(side, buffer)
    rows, columns = (blocks.zones(np.arange(size * side)) for size in assigned.shape)
    subsets = blocks.subsets(assigned, rows[:, None], columns)
    for subset in range(3):
        near = ndimage.maximum_filter(subsets == subset, 2 * buffer + 1)
        assert set(subsets[near]) <= {subset, 255}


def test_a_split_is_balanced_and_never_changes(labelled_cube):
    report, found = cube.split(labelled_cube), stored(labelled_cube)
    shares = np.bincount(found["split_default"].ravel())[:3]
    np.testing.assert_allclose(shares / shares.sum(), (0.6, 0.2, 0.2), atol=0.1)
    assert all(all(pixels.values()) for pixels in report.pixels.values())
    with pytest.raises(CubeError, match="never changes"):
        cube.split(labelled_cube, seed=1)


def test_splitting_again_repairs_a_damaged_split(labelled_cube, tmp_path):
    path = shutil.copytree(labelled_cube, tmp_path / "cube.zarr")
    (shard,) = (file for file in (path / "split_default" / "c").rglob("*") if file.is_file())
    shard.unlink()
    cube.split(path)
    np.testing.assert_array_equal(
        stored(path)["split_default"], stored(labelled_cube)["split_default"]
    )


def test_a_class_in_one_block_goes_to_training(archive, tmp_path):
    archive.radar("07-05", 0.1)
    codes = np.ones((SIDE, SIDE), np.uint8)
    codes[11:13, 11:13] = 2
    cube.labels(path := archive.build(), "a", write_raster(tmp_path / "a.tif", codes))
    assert [pixels["2"] for pixels in cube.split(path).pixels.values()] == [4, 0, 0]


def test_the_index_holds_the_statistics_of_training_pixels(labelled_cube):
    with Runner() as runner:
        labelled = LabelledCube.of(LabelStack(Store.open(labelled_cube), ("truth",)), "default")
        index = patch_index(labelled, runner)
        moments = training_moments(labelled, index, runner)
    found = cube.open(labelled_cube).load()
    training = found.features.where(found.split_default == 0).astype(float)
    mean, deviation = normalisation(moments)
    np.testing.assert_allclose(mean, training.mean(["y", "x"]), rtol=1e-3)
    np.testing.assert_allclose(deviation, training.std(["y", "x"]), rtol=1e-3)
    labels = found.labels_truth.values[found.split_default.values == 0]
    np.testing.assert_array_equal(index.class_pixels[0], np.bincount(labels)[:4])


@pytest.mark.parametrize("side", [48, 64])
def test_patches_hold_each_training_label_once_and_no_held_out_pixel(labelled_cube, side):
    patches = cube.patches(labelled_cube, labels="truth", patch=side, features=True)
    found = cube.open(labelled_cube).load()
    labels, features = np.full((400, 400), 255), np.full((4, 16, 400, 400), np.nan)
    for (top, left), patch in zip(patches.corners, patches, strict=True):
        labels[top : top + side, left : left + side] = patch["labels"]
        features[..., top : top + side, left : left + side] = patch["features"]
    subsets = found.split_default.values
    np.testing.assert_array_equal(labels[:256, :256], np.where(subsets, 255, found.labels_truth))
    features = features[..., :256, :256]
    assert np.isnan(features[..., np.isin(subsets, (1, 2))]).all()
    training = found.features.values[..., subsets == 0]
    np.testing.assert_array_equal(features[..., subsets == 0], training)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_loader_workers_finish_after_the_parent_has_read(labelled_cube, tmp_path, start):
    path = shutil.copytree(labelled_cube, tmp_path / "cube.zarr")
    patches = cube.patches(path, labels="primary,secondary", patch=64)
    first, _ = patches[0], cube.open(path).sar.load()
    batch = next(iter(DataLoader(patches, 2, num_workers=1, multiprocessing_context=start)))
    np.testing.assert_equal({name: values[0].numpy() for name, values in batch.items()}, first)


def test_many_classes_leave_enough_blocks_to_hold_out():
    pixels = np.random.default_rng(0).integers(30, 70, (4, 5, 60))
    pixels[..., 0] = 0
    pixels[2, 3, 0] = 1  # This class lies in one block only.
    rows, columns, classes = pixels.nonzero()
    zones = ZoneCounts(3 * rows + 1, 3 * columns + 1, classes, pixels[rows, columns, classes])
    assigned = assign_by_quota(Blocks(64, 8), (4, 5), zones, 60, seed=0)
    assert np.bincount(assigned.ravel()).tolist() == [12, 4, 4]
    assert assigned[2, 3] == 0
