"""Figures of a trained network on test patches. Each shows the first repeat of its rows."""

import calendar
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure

from .... import models
from ....cube.common.errors import CubeError
from ....cube.geo.window import Window
from ....cube.labelling.stack import LabelStack
from ....cube.legend import NO_LABEL, Legend
from ....cube.plotting.drawing import draw_classes, draw_composite, map_grid, panel_grid
from ....cube.store.manifest import CHUNK
from ....cube.store.schema import TEST
from ....evaluation.class_map import ClassMap
from ..trials import MissingRequirement, PlannedRow
from .data_figures import clearest_period, evenly_spaced
from .scoring import map_path
from .subject import CubeSubject

_CANDIDATES, _SHOWN = 100, 4
_EMBEDDED_A_CLASS = 400
# These share a key with the crops, so they avoid blue, yellow and green.
_AGREES, _OTHER_ERRORS = "#f1f1f1", "#c49c94"
_ERRORS = ("#c1121f", "#7b5ea7", "#f7a1d0", "#222222")


class _Viewer:
    """One row's run, map and reference on the test blocks."""

    def __init__(self, subject: CubeSubject, row: PlannedRow) -> None:
        if not row.scored:
            raise MissingRequirement("It needs a trained run.")
        self.subject, self.store, self.trial = subject, subject.store, row.scored[0]
        self.stack = LabelStack.chosen(self.store, self.trial.score["against"])
        self.run, self.name = models.load(self.trial.run.folder), row.name
        self.legend = Legend.of([*self.stack.legend.names, *self.run.card.classes])

    def reference(self, patch: Window) -> np.ndarray:
        tested = self.store.split(self.subject.split).read(patch) == TEST
        return np.where(tested, self.stack.labels(patch), np.uint8(NO_LABEL))

    def prediction(self, patch: Window) -> np.ndarray:
        with ClassMap.open(map_path(self.trial)) as classes:
            return classes.legend.translate(classes.read(patch), self.legend)

    def composite(self, patch: Window) -> np.ndarray:
        return self.store.read_bands(patch, [clearest_period(self.store)])[0][0]

    @torch.inference_mode()
    def output(self, patch: Window, part: str) -> torch.Tensor:
        counts = self.store.counts(patch, self.store.months(self.run.card.months))
        inputs = self.run.standardise(*(torch.from_numpy(each)[None] for each in counts))
        if (found := getattr(self.run.network.outputs(inputs), part)) is None:
            raise MissingRequirement(f"{self.name} has no {part}.")
        return found[0]

    @cached_property
    def candidates(self) -> list[Window]:
        side = min(CHUNK, max(32, self.store.manifest.splits[self.subject.split].block))
        corners = self.subject.data.index.patches(TEST, side)[0]
        chosen = corners[evenly_spaced(len(corners), _CANDIDATES)].tolist()
        return [Window.square(top, left, side) for top, left in chosen]

    @cached_property
    def patches(self) -> dict[str, Window]:
        """For each of the commonest classes, the patch with most of it. No map has a say."""
        references = [self.reference(patch).ravel() for patch in self.candidates]
        counts = np.array([np.bincount(each, minlength=NO_LABEL)[:NO_LABEL] for each in references])
        chosen = {}
        for label in sorted(np.argsort(-counts.sum(0))[:_SHOWN]):
            if counts[:, label].any():
                best = counts[:, label].argmax()
                chosen[f"most {self.legend.names[label]}"] = self.candidates[best]
                counts[best] = 0
        return chosen


def maps(subject: CubeSubject, rows: list[PlannedRow]) -> Figure:
    view = _Viewer(subject, rows[0])
    pairs = np.array([(view.reference(p), view.prediction(p)) for p in view.patches.values()])
    reference, predicted = pairs.swapaxes(0, 1)
    scored = (reference != NO_LABEL) & (predicted != NO_LABEL)
    wrong = scored & (reference != predicted)
    kinds, counts = np.unique([reference[wrong], predicted[wrong]], axis=1, return_counts=True)
    commonest = kinds.T[np.argsort(-counts)[: len(_ERRORS)]]
    errors = np.where(scored, wrong, NO_LABEL).astype(np.uint8)
    for code, (true, called) in enumerate(commonest, 2):
        errors[(reference == true) & (predicted == called)] = code
    names = [" as ".join(view.legend.names[label] for label in kind) for kind in commonest]
    key, colours = Legend(("agrees", "other errors", *names)), (_AGREES, _OTHER_ERRORS, *_ERRORS)

    figure, axes = map_grid(len(pairs), ["Sentinel-2", "Reference", view.name, "Errors"], 2.8)
    for at, (name, patch) in enumerate(view.patches.items()):
        draw_composite(axes[at, 0], view.composite(patch))
        draw_classes(axes[at, 1], reference[at], view.legend)
        draw_classes(axes[at, 2], predicted[at], view.legend)
        draw_classes(axes[at, 3], errors[at], key, colours[: len(key)])
        axes[at, 0].set_ylabel(name)
    return figure


def differences(subject: CubeSubject, rows: list[PlannedRow]) -> Figure:
    """Where the first two rows differ from the first's reference."""
    if len(rows) < 2:
        raise MissingRequirement("It needs two rows with results.")
    one, other = (_Viewer(subject, row) for row in rows[:2])
    if one.legend != other.legend:
        raise CubeError("The two rows have different classes. Train them on the same labels.")
    key = Legend(("both agree", f"{one.name} differs", f"{other.name} differs", "both differ"))
    figure, axes = map_grid(
        len(one.patches), ["Reference", one.name, other.name, "Differences"], 2.8
    )
    for line, (name, patch) in zip(axes, one.patches.items(), strict=True):
        reference, *predicted = one.reference(patch), one.prediction(patch), other.prediction(patch)
        for panel, classes in zip(line, (reference, *predicted), strict=False):
            draw_classes(panel, classes, one.legend)
        codes = (predicted[0] != reference) + 2 * (predicted[1] != reference)
        codes = np.where(reference == NO_LABEL, NO_LABEL, codes)
        draw_classes(line[3], codes, key, (_AGREES, *_ERRORS[2::-1]))
        line[0].set_ylabel(name)
    return figure


def attention(subject: CubeSubject, rows: list[PlannedRow]) -> Figure:
    view = _Viewer(subject, rows[0])
    shares = [
        view.output(patch, "attention").mean((1, 2)).numpy() for patch in view.patches.values()
    ]
    shares = 100 * np.array([*shares, np.mean(shares, 0)])
    figure, ((panel,),) = panel_grid(1, [f"{view.name}: attention by month"], (6.5, 3.2))
    figure.colorbar(panel.imshow(shares, cmap="YlOrRd", vmin=0, aspect="auto"), label="%")
    panel.set_xticks(range(shares.shape[1]), _month_names(view))
    panel.set_yticks(range(len(shares)), [*view.patches, "mean"])
    for (row, column), share in np.ndenumerate(shares):
        colour = "white" if share > 0.65 * shares.max() else "black"
        panel.text(column, row, f"{share:.1f}", ha="center", va="center", color=colour)
    return figure


def gates(subject: CubeSubject, rows: list[PlannedRow]) -> Figure:
    view = _Viewer(subject, rows[0])
    figure, axes = map_grid(len(view.patches), ["Reference", *_month_names(view)], 2.3)
    for line, (name, patch) in zip(axes, view.patches.items(), strict=True):
        draw_classes(line[0], view.reference(patch), view.legend)
        line[0].set_ylabel(name)
        for panel, gate in zip(line[1:], view.output(patch, "gate"), strict=True):
            panel.imshow(gate.numpy(), cmap="RdBu_r", vmin=0, vmax=1, interpolation="nearest")
    label = "Gate: 0 is all SAR, and 1 all optical"
    figure.colorbar(axes[0, 1].images[0], ax=axes[:, -1], label=label, shrink=0.6)
    return figure


def embedding(subject: CubeSubject, rows: list[PlannedRow]) -> Figure:
    """t-SNE of unit bottleneck vectors. Each class's prototype is the centre of its points."""
    from sklearn.manifold import TSNE

    view = _Viewer(subject, rows[0])
    stride, vectors, labels = view.run.network.stride, [], []
    for patch in view.candidates:
        vectors.append(F.normalize(view.output(patch, "bottleneck"), dim=0).flatten(1).T.numpy())
        labels.append(view.reference(patch)[stride // 2 :: stride, stride // 2 :: stride].ravel())
    vectors, labels = np.concatenate(vectors), np.concatenate(labels)
    random = np.random.default_rng(0)
    members = (np.flatnonzero(labels == label) for label in range(len(view.legend)))
    kept = np.concatenate([random.permutation(each)[:_EMBEDDED_A_CLASS] for each in members])
    if len(kept) < 10:
        raise MissingRequirement("The test blocks have too few labels to embed.")
    perplexity = min(30, len(kept) // 4)
    points = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(vectors[kept])
    figure, ((panel,),) = map_grid(1, [f"{view.name}: bottleneck features and prototypes"], 6)
    for label, (name, colour) in enumerate(
        zip(view.legend.names, view.legend.colours, strict=True)
    ):
        if len(own := points[labels[kept] == label]):
            panel.scatter(*own.T, s=12, color=colour, label=f" {name}")
            panel.scatter(
                *own.mean(0), s=350, marker="*", color=colour, edgecolor="black", zorder=3
            )
    figure.add_key(view.legend.names, view.legend.colours)
    return figure


def _month_names(view: _Viewer) -> list[str]:
    return [calendar.month_name[month] for month in view.run.card.months]
