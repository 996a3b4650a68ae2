"""Tables about the cube itself, which need no run."""

import numpy as np
import pandas as pd

from ....cube.geo.window import Window
from ....cube.legend import NO_LABEL
from ....cube.store.manifest import CHUNK
from ....cube.store.schema import SUBSETS, TEST
from ....evaluation.scoring.tally import CROP_COVER_PERCENTS, crop_cover
from .subject import CubeSubject


def sources(subject: CubeSubject) -> pd.DataFrame:
    store, trained_on = subject.store, subject.stack.names
    return pd.DataFrame(
        {
            "Source": name,
            "Role": f"training, priority {trained_on.index(name) + 1}"
            if name in trained_on
            else "not trained on",
            "Codes": ", ".join(f"{code} {source.classes[at]}" for code, at in source.codes.items()),
            "Labelled pixels": sum(source.pixels),
            "Share of the region": round(sum(source.pixels) / store.outline.area, 6),
        }
        for name, source in store.manifest.labels.items()
    )


def composition(subject: CubeSubject) -> pd.DataFrame:
    """The patches that the recipe keeps in each subset, and their labelled pixels."""
    data, stack, lines = subject.data, subject.stack, []
    split = subject.store.split(subject.split)
    block = subject.store.manifest.splits[subject.split].block
    for subset, name in enumerate(SUBSETS):
        corners = data.patches(subset, subject.store.months(), subject.recipe).corners
        pixels = np.zeros(len(stack.legend), int)
        for chunk in subject.store.tiles(data.side * (4 * CHUNK // data.side)):
            inside = ((corners >= chunk[:2]) & (corners < chunk[2:])).all(1)
            if inside.any():
                labels = np.where(split.read(chunk) == subset, stack.labels(chunk), NO_LABEL)
                for top, left in corners[inside].tolist():
                    part = Window.square(top, left, data.side).within(chunk)
                    pixels += _counts(labels[part], len(pixels))
        blocks = len(np.unique(corners // block, axis=0))
        line = {"Subset": name, "Labels": " + ".join(stack.names)}
        line |= {f"Patches of {data.side} px": len(corners), "Blocks": blocks}
        lines.append(line | _by_class(subject, pixels))
    return pd.DataFrame(lines)


def screening(subject: CubeSubject) -> pd.DataFrame:
    """The test patches that each `cube evaluate --min-crop-cover` keeps."""
    stack, split = subject.stack, subject.store.split(subject.split)
    covers, pixels = [], []
    for patch in subject.store.tiles(CHUNK):
        if (tested := split.read(patch) == TEST).any():
            labels = stack.labels(patch)
            pixels.append(_counts(labels[tested], len(stack.legend)))
            covers.append(crop_cover(labels, stack.legend) if pixels[-1].any() else -1)
    kept = {percent: np.array(covers) >= percent / 100 for percent in CROP_COVER_PERCENTS}
    return pd.DataFrame(
        {"Least crop cover, %": percent, "Patches": chosen.sum()}
        | _by_class(subject, np.array(pixels)[chosen].sum(0))
        for percent, chosen in kept.items()
    )


def _counts(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(labels.ravel(), minlength=classes)[:classes]


def _by_class(subject: CubeSubject, pixels: np.ndarray) -> dict[str, int]:
    counts = dict(zip(subject.stack.legend.names, pixels.tolist(), strict=True))
    return {"Labelled pixels": sum(counts.values())} | counts
