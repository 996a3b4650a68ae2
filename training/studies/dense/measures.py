"""Tables about the cube itself, which need no run."""

import numpy as np
import pandas as pd

from ....cube.geo.window import Window
from ....cube.store.manifest import CHUNK
from ....cube.store.schema import SUBSETS, TEST
from ....evaluation.scoring.crop_cover import CROP_COVER_PERCENTS, crop_cover
from .subject import CubeSubject

_READ_SIDE = 1024


def sources(subject: CubeSubject) -> pd.DataFrame:
    """The cube's label sources."""
    store = subject.store
    roles = {name: f"training, priority {at}" for at, name in enumerate(subject.stack.names, 1)}
    lines = []
    for name, source in store.manifest.labels.items():
        codes = [f"{code} {source.classes[at]}" for code, at in source.codes.items()]
        lines.append(
            {
                "Source": name,
                "Role": roles.get(name, "not trained on"),
                "Codes": ", ".join(codes),
                "Labelled pixels": sum(source.pixels),
                "Share of the region": round(sum(source.pixels) / store.outline.area, 6),
            }
        )
    return pd.DataFrame(lines)


def composition(subject: CubeSubject) -> pd.DataFrame:
    """The patches that the recipe keeps in each subset, and their labelled pixels."""
    block = subject.store.manifest.splits[subject.split].block
    lines = []
    for subset, name in enumerate(SUBSETS):
        corners = subject.data.patches(subset).corners
        line = {
            "Subset": name,
            "Labels": " + ".join(subject.stack.names),
            f"Patches of {subject.data.side} px": len(corners),
            "Blocks": len(np.unique(corners // block, axis=0)),
        }
        lines.append(line | _by_class(subject, _pixels_in_patches(subject, subset, corners)))
    return pd.DataFrame(lines)


def screening(subject: CubeSubject) -> pd.DataFrame:
    """The test patches that each `cube evaluate --min-crop-cover` keeps."""
    stack = subject.stack
    split = subject.store.split(subject.split)
    covers = []
    pixels = []
    for patch in subject.store.tiles(CHUNK):
        tested = split.read(patch) == TEST
        if tested.any():
            labels = stack.labels(patch)
            pixels.append(_counts(labels[tested], len(stack.legend)))
            covers.append(crop_cover(labels, stack.legend) if pixels[-1].any() else -1)
    lines = []
    for percent in CROP_COVER_PERCENTS:
        kept = np.array(covers) >= percent / 100
        line = {"Least crop cover, %": percent, "Patches": kept.sum()}
        lines.append(line | _by_class(subject, np.array(pixels)[kept].sum(0)))
    return pd.DataFrame(lines)


def _pixels_in_patches(subject: CubeSubject, subset: int, corners: np.ndarray) -> np.ndarray:
    """By class. Labels are read for many patches at once."""
    side = subject.data.side
    pixels = np.zeros(len(subject.stack.legend), int)
    for tile in subject.store.tiles(side * max(1, _READ_SIDE // side)):
        inside = ((corners >= tile[:2]) & (corners < tile[2:])).all(1)
        if inside.any():
            labels = subject.labels_in(subset, tile)
            for top, left in corners[inside].tolist():
                pixels += _counts(labels[Window.square(top, left, side).within(tile)], len(pixels))
    return pixels


def _counts(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(labels.ravel(), minlength=classes)[:classes]


def _by_class(subject: CubeSubject, pixels: np.ndarray) -> dict[str, int]:
    counts = dict(zip(subject.stack.legend.names, pixels.tolist(), strict=True))
    return {"Labelled pixels": sum(counts.values())} | counts
