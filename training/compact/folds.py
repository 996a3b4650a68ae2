"""Whether labels are few, and how to divide few labels for spatial cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ...cube.common.errors import CubeError
from ...cube.geo.grid import ground_pixel_size
from ...cube.geo.projection import LON_LAT, apply, transformer
from ...cube.legend import NO_LABEL
from ...cube.store.manifest import CHUNK
from ..dense.data import TrainingData
from ..dense.job import TrainingJob
from .sample import read_ahead

FOLDS = 5
MOST_PIXELS = 200_000
_ALWAYS_FEW_PIXELS = 5_000
_FEW_FIELDS = 100
_ENOUGH_BLOCKS = 25
_EARTH_METRES = 6_371_000


def has_few_labels(job: TrainingJob) -> bool:
    """Whether every label should train the model, with scores from cross-validation."""
    data = job.data
    pixels = data.class_pixels.sum()
    if job.recipe.cross_validate and (job.teacher or pixels > MOST_PIXELS):
        raise CubeError(
            f"Cross-validation is for at most {MOST_PIXELS:,} labelled pixels and no teacher; "
            f"there are {pixels:,}. Leave cross_validate out of the recipe."
        )
    if job.recipe.cross_validate is not None:
        return job.recipe.cross_validate
    if job.teacher or pixels > MOST_PIXELS:
        return False
    if pixels <= _ALWAYS_FEW_PIXELS or all(cube.stack.is_points for cube in data.cubes):
        return True
    if not all(cube.split for cube in data.cubes):
        return True
    is_whole_map = 2 * pixels > sum(np.prod(cube.store.manifest.shape) for cube in data.cubes)
    return not is_whole_map and _fields(*_labelled_pixels(data)).max() < _FEW_FIELDS


@dataclass(frozen=True)
class Folds:
    """For each labelled pixel: where it lies, its block, and the fold that holds that block out."""

    lon: np.ndarray
    lat: np.ndarray
    blocks: np.ndarray
    folds: np.ndarray
    positions: np.ndarray
    """In three dimensions, in units of a pixel, so that those of different cubes compare."""

    @classmethod
    def of(cls, data: TrainingData, places: np.ndarray, labels: np.ndarray, seed: int) -> Folds:
        """`places` are each pixel's cube number, row and column. No field is cut in two."""
        lon, lat = _lon_lat(data, places)
        east = np.radians(lon)
        north = np.radians(lat)
        directions = np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)
        pixel_metres = max(ground_pixel_size(data.cubes[0].store.grid))
        positions = np.column_stack(directions) * _EARTH_METRES / pixel_metres
        blocks = spatial_blocks(positions, _fields(places, labels))
        if not blocks.any():
            raise CubeError(
                "The labels are one point or field, which is too little to learn from. "
                "Add labels of every class, in several places."
            )
        return cls(lon, lat, blocks, assign_folds(blocks, labels, seed)[blocks], positions)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The pixels that train each fold's model, and those that test it."""
        for fold in np.unique(self.folds):
            held_out = np.flatnonzero(self.folds == fold)
            others = np.flatnonzero(self.folds != fold)
            # The same ground in another cube must not train the model that is tested on it.
            tree = KDTree(self.positions[held_out])
            distances, _ = tree.query(self.positions[others], distance_upper_bound=0.75)
            apart = others[np.isinf(distances)]
            yield apart if len(apart) else others, held_out


def spatial_blocks(positions: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """Each pixel's block: the largest squares of which enough hold a field's centre."""
    sizes = np.bincount(fields)
    centres = np.column_stack([np.bincount(fields, axis) / sizes for axis in positions.T])
    centres -= centres.mean(0)
    _, axes = np.linalg.eigh(centres.T @ centres)
    on_ground = centres @ axes[:, 1:]
    on_ground -= on_ground.min(0)
    side = on_ground.max()
    while side >= 1:
        squares, blocks = np.unique(on_ground // side, axis=0, return_inverse=True)
        if len(squares) >= min(_ENOUGH_BLOCKS, len(centres)):
            return blocks.ravel()[fields]
        side /= 1.25
    return fields


def assign_folds(blocks: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Each block's fold. In turn, each goes to the fold that has least of its classes."""
    counts = np.zeros((blocks.max() + 1, int(labels.max()) + 1))
    np.add.at(counts, (blocks, labels), 1)
    shares = counts / np.maximum(counts.sum(0), 1)
    order = np.random.default_rng(seed).permutation(len(shares))
    order = order[np.argsort(-shares[order].max(1), kind="stable")]
    held = np.zeros((min(FOLDS, len(shares)), shares.shape[1]))
    folds = np.empty(len(shares), int)
    for block in order:
        folds[block] = np.argmin(held @ shares[block] + 1e-6 * held.sum(1))
        held[folds[block]] += shares[block]
    return folds


def _fields(places: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A number for each group of touching pixels of one class."""
    apart = places * np.array([2, 1, 1])  # No pixel touches one of another cube.
    pairs = KDTree(apart).query_pairs(1.5, output_type="ndarray")
    first, second = pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]].T
    links = coo_array((np.ones(len(first)), (first, second)), shape=(len(labels), len(labels)))
    return connected_components(links, directed=False)[1]


def _labelled_pixels(data: TrainingData) -> tuple[np.ndarray, np.ndarray]:
    """The places and classes of all labels, without reading imagery."""
    patches = data.patches(None, CHUNK)
    found = read_ahead(patches.read_labels, patches, range(len(patches)), "Counting fields")
    places = []
    classes = []
    for place, labels in zip(patches.places, found, strict=True):
        places.append(place + np.insert(np.argwhere(labels != NO_LABEL), 0, 0, 1))
        classes.append(labels[labels != NO_LABEL])
    return np.concatenate(places), np.concatenate(classes)


def _lon_lat(data: TrainingData, places: np.ndarray) -> np.ndarray:
    """Of the pixels' centres, shaped (2, pixel)."""
    found = np.empty((2, len(places)))
    for number, cube in enumerate(data.cubes):
        own = places[:, 0] == number
        lattice = cube.store.lattice
        centres = apply(lattice.transform, places[own, 2] + 0.5, places[own, 1] + 0.5)
        found[:, own] = transformer(lattice.crs, LON_LAT).transform(*centres)
    return found
