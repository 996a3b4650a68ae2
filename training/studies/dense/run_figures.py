"""Figures of a trained network on test patches. Each shows the first repeat of its rows."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure

from ....cube.common.errors import CubeError
from ....cube.geo.window import Window
from ....cube.labelling.stack import LabelStack
from ....cube.legend import NO_LABEL, Legend
from ....cube.plotting import layers
from ....cube.plotting.drawing import draw_classes, fitted, map_grid, panel_grid, wrapped
from ....cube.plotting.view import View
from ....cube.store.manifest import CHUNK
from ....cube.store.schema import TEST
from ....evaluation.class_map import ClassMap
from ..trials import MissingRequirement, PlannedRow
from .data_figures import clearest_period, evenly_spaced
from .subject import CubeSubject
from .worker import load_run, map_path

_CANDIDATE_PATCHES = 100
_SHOWN_PATCHES = 4
_SMALLEST_PATCH = 32
_SHOWN_GATES = 6
_MOST_WRITTEN_WEIGHTS = 12
_EMBEDDED_A_CLASS = 400
_MOST_EMBEDDED = 4000
_FEWEST_EMBEDDED = 10
_PANEL_INCHES = 2.8
_AGREES = "#f1f1f1"
_OTHER_ERRORS = "#c49c94"
_ERRORS = ("#c1121f", "#7b5ea7", "#f7a1d0", "#222222")


class _Viewer:
    """One row's run, map and reference on the test blocks."""

    def __init__(self, subject: CubeSubject, row: PlannedRow) -> None:
        if not row.scored:
            raise MissingRequirement("It needs a trained run.")
        self.subject = subject
        self.store = subject.store
        self.name = row.name
        self.trial = row.scored[0]
        self.stack = LabelStack.chosen(self.store, self.trial.score["against"])
        self.run = load_run(self.trial.run)
        self.periods = self.store.periods(self.trial.run.recipe["months"])
        self.legend = Legend.of([*self.stack.legend.names, *self.run.card.classes])
        self.colours = layers.class_style(self.store, self.legend).colours

    def reference(self, patch: Window) -> np.ndarray:
        return self.subject.labels_in(TEST, patch, self.stack)

    def prediction(self, patch: Window) -> np.ndarray:
        with ClassMap.open(map_path(self.trial)) as classes:
            return classes.legend.translate(classes.read(patch), self.legend)

    def draw_classes(self, panel: Any, classes: np.ndarray) -> None:
        draw_classes(panel, classes, self.legend, self.colours)

    @torch.inference_mode()
    def output(self, patch: Window, part: str) -> torch.Tensor:
        """One field of the network's `Outputs`."""
        counts = self.store.read_bands(patch, self.periods, self.run.card.bands)
        optical, sar = (torch.from_numpy(each)[None] for each in counts)
        found = getattr(self.run.network.outputs(self.run.standardise(optical, sar)), part)
        if found is None:
            raise MissingRequirement(f"{self.name} has no {part}.")
        return found[0]

    @cached_property
    def candidates(self) -> list[Window]:
        block = self.store.manifest.splits[self.subject.split].block
        side = min(CHUNK, max(_SMALLEST_PATCH, block))
        corners, _ = self.subject.data.indexes[0].patches(TEST, side)
        chosen = corners[evenly_spaced(len(corners), _CANDIDATE_PATCHES)].tolist()
        return [Window.square(top, left, side) for top, left in chosen]

    @cached_property
    def patches(self) -> dict[str, Window]:
        """For each of the commonest classes, the patch with most of it. No map has a say."""
        references = [self.reference(patch).ravel() for patch in self.candidates]
        counts = np.array([np.bincount(each, minlength=NO_LABEL)[:NO_LABEL] for each in references])
        chosen = {}
        for label in sorted(np.argsort(-counts.sum(0))[:_SHOWN_PATCHES]):
            if counts[:, label].any():
                best = counts[:, label].argmax()
                chosen[f"most {self.legend.names[label]}"] = self.candidates[best]
                counts[best] = 0
        return chosen

    def patch_grid(self, titles: list[str]) -> tuple[Figure, np.ndarray]:
        """A row of map panels for each of `patches`, named at its side."""
        figure, axes = map_grid(len(self.patches), titles, _PANEL_INCHES)
        for panel, name in zip(axes[:, 0], self.patches, strict=True):
            panel.set_ylabel(fitted(name, _PANEL_INCHES))
        return figure, axes


def maps(subject: CubeSubject, rows: list[PlannedRow]) -> Figure:
    """Imagery, the reference, the first row's map and its commonest errors."""
    viewer = _Viewer(subject, rows[0])
    patches = list(viewer.patches.values())
    reference = np.array([viewer.reference(patch) for patch in patches])
    predicted = np.array([viewer.prediction(patch) for patch in patches])
    errors, error_key = _commonest_errors(reference, predicted, viewer.legend)
    error_colours = (_AGREES, _OTHER_ERRORS, *_ERRORS)[: len(error_key)]
    backdrop = layers.backdrop(subject.store)
    whole = View.whole(subject.store).at(clearest_period(subject.store))
    figure, axes = viewer.patch_grid([backdrop.title, "Reference", viewer.name, "Errors"])
    for at, patch in enumerate(patches):
        imagery = backdrop.require_style().paint(backdrop.read(whole.part(patch)))
        axes[at, 0].imshow(imagery, interpolation="nearest")
        viewer.draw_classes(axes[at, 1], reference[at])
        viewer.draw_classes(axes[at, 2], predicted[at])
        draw_classes(axes[at, 3], errors[at], error_key, error_colours)
    return figure


def differences(subject: CubeSubject, rows: list[PlannedRow]) -> Figure:
    """Where the first two rows differ from the first's reference."""
    if len(rows) < 2:
        raise MissingRequirement("It needs two rows with results.")
    one = _Viewer(subject, rows[0])
    other = _Viewer(subject, rows[1])
    if one.legend != other.legend:
        raise CubeError("The two rows have different classes. Train them on the same labels.")
    key = Legend(("both agree", f"{one.name} differs", f"{other.name} differs", "both differ"))
    figure, axes = one.patch_grid(["Reference", one.name, other.name, "Differences"])
    for panels, patch in zip(axes, one.patches.values(), strict=True):
        reference = one.reference(patch)
        first = one.prediction(patch)
        second = other.prediction(patch)
        for panel, classes in zip(panels, (reference, first, second), strict=False):
            one.draw_classes(panel, classes)
        codes = (first != reference) + 2 * (second != reference)
        codes = np.where(reference == NO_LABEL, NO_LABEL, codes)
        draw_classes(panels[3], codes, key, (_AGREES, *_ERRORS[2::-1]))
    return figure


def attention(subject: CubeSubject, rows: list[PlannedRow]) -> Figure:
    """The network's mean weight for each period, in each example patch."""
    viewer = _Viewer(subject, rows[0])
    weights = [viewer.output(patch, "attention").mean((1, 2)) for patch in viewer.patches.values()]
    percents = 100 * torch.stack(weights).numpy()
    percents = np.vstack([percents, percents.mean(0)])
    periods = len(viewer.periods)
    size = max(7, 3 + 0.18 * periods, 3 + 0.45 * min(periods, _MOST_WRITTEN_WEIGHTS)), 3.6
    figure, ((panel,),) = panel_grid(1, [f"{viewer.name}: attention by period"], size)
    figure.colorbar(panel.imshow(percents, cmap="YlOrRd", vmin=0, aspect="auto"), label="%")
    panel.set_xticks(range(periods), map(str, viewer.periods), rotation=90)
    panel.set_yticks(
        range(len(percents)), [wrapped(name, 24) for name in (*viewer.patches, "mean")]
    )
    if periods <= _MOST_WRITTEN_WEIGHTS:
        for (row, column), percent in np.ndenumerate(percents):
            colour = "white" if percent > 0.65 * percents.max() else "black"
            panel.text(column, row, f"{percent:.1f}", ha="center", va="center", color=colour)
    return figure


def gates(subject: CubeSubject, rows: list[PlannedRow]) -> Figure:
    """The share of optical features at each pixel, in up to six periods."""
    viewer = _Viewer(subject, rows[0])
    shown = evenly_spaced(len(viewer.periods), _SHOWN_GATES)
    figure, axes = viewer.patch_grid(["Reference", *(viewer.periods[at].name for at in shown)])
    for panels, patch in zip(axes, viewer.patches.values(), strict=True):
        viewer.draw_classes(panels[0], viewer.reference(patch))
        for panel, gate in zip(panels[1:], viewer.output(patch, "gate")[shown], strict=True):
            panel.imshow(gate.numpy(), cmap="RdBu_r", vmin=0, vmax=1, interpolation="nearest")
    label = "Gate: 0 is all SAR, and 1 all optical"
    figure.colorbar(axes[0, 1].images[0], ax=axes[:, -1], label=label, shrink=0.6)
    return figure


def embedding(subject: CubeSubject, rows: list[PlannedRow]) -> Figure:
    """t-SNE of unit bottleneck vectors. Each class's prototype is the centre of its points."""
    from sklearn.manifold import TSNE

    viewer = _Viewer(subject, rows[0])
    vectors, labels = _bottleneck_sample(viewer)
    if len(labels) < _FEWEST_EMBEDDED:
        raise MissingRequirement("The test blocks have too few labels to embed.")
    perplexity = min(30, len(labels) // 4)
    points = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(vectors)
    figure, ((panel,),) = map_grid(1, [f"{viewer.name}: bottleneck features and prototypes"], 7)
    key = {}
    for label in np.unique(labels):
        colour = viewer.colours[label]
        own = points[labels == label]
        panel.scatter(*own.T, s=12, color=colour)
        panel.scatter(*own.mean(0), s=350, marker="*", color=colour, edgecolor="black", zorder=3)
        key[viewer.legend.names[label]] = colour
    figure.add_key(list(key), list(key.values()))
    return figure


def _commonest_errors(
    reference: np.ndarray, predicted: np.ndarray, legend: Legend
) -> tuple[np.ndarray, Legend]:
    """Each pixel's kind of error, and the names of the kinds."""
    scored = (reference != NO_LABEL) & (predicted != NO_LABEL)
    wrong = scored & (reference != predicted)
    pairs, counts = np.unique([reference[wrong], predicted[wrong]], axis=1, return_counts=True)
    errors = np.where(scored, wrong, NO_LABEL).astype(np.uint8)
    names = ["agrees", "other errors"]
    for true, called in pairs.T[np.argsort(-counts)[: len(_ERRORS)]]:
        errors[(reference == true) & (predicted == called)] = len(names)
        names.append(f"{legend.names[true]} as {legend.names[called]}")
    return errors, Legend(tuple(names))


def _bottleneck_sample(viewer: _Viewer) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors of labelled test pixels, and their labels, with few enough of each class."""
    stride = viewer.run.network.stride
    centres = slice(stride // 2, None, stride)
    vectors = []
    labels = []
    for patch in viewer.candidates:
        vectors.append(F.normalize(viewer.output(patch, "bottleneck"), dim=0).flatten(1).T.numpy())
        labels.append(viewer.reference(patch)[centres, centres].ravel())
    labels = np.concatenate(labels)
    random = np.random.default_rng(0)
    most = min(_EMBEDDED_A_CLASS, _MOST_EMBEDDED // len(viewer.legend))
    members = [np.flatnonzero(labels == label) for label in range(len(viewer.legend))]
    kept = np.concatenate([random.permutation(each)[:most] for each in members])
    return np.concatenate(vectors)[kept], labels[kept]
