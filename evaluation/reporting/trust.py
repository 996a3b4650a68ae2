"""A few plain sentences on how far to trust a map."""

from collections.abc import Iterator

import numpy as np

from ..areas.results import Areas
from ..scoring.scores import CROSS_VALIDATION, UNTRAINED, Evaluation

_WEAK_F1 = 0.9
_FEW_PIXELS = 30
_FEW_BLOCKS = 10
_MOST_NAMED = 4
_SMALL_MAP_HECTARES = 10_000


def trust_sentences(areas: Areas, scores: Evaluation | None) -> Iterator[str]:
    yield from _on_areas(areas)
    if scores:
        yield _on_agreement(scores)
        yield from _on_classes(scores)
        yield from _on_omissions(scores)
    if areas.quality and areas.quality.hectares:
        share = percent(_doubtful_share(areas))
        yield f"{areas.quality.sentence} In all, {share} of the land is in doubt."
    elif areas.quality:
        yield areas.quality.sentence


def key_figures(areas: Areas, scores: Evaluation | None) -> Iterator[tuple[str, str]]:
    """The few figures that head the report, each with what it means."""
    yield hectares_text(areas.mapped_hectares, areas), "hectares (ha) are mapped"
    accuracy = areas.overall_accuracy
    if accuracy:
        checked = f"of the land is mapped right, by a check at {areas.points:,} random points"
        yield percent(accuracy.value), checked + _interval(accuracy.interval)
    elif scores:
        labels = "labels, which may have trained" if scores.subset == "all" else "labels kept from"
        agreement = f"agreement with {labels} the model"
        agreement += _interval(scores.intervals["oa"])
        if scores.caveat:
            agreement += ", but see how far to trust it, below"
        yield percent(scores.oa), agreement
    else:
        yield "Not checked", "against labels or a random sample"
    if areas.quality:
        yield percent(_doubtful_share(areas)), "of the land is marked as in doubt"


def hectares_text(hectares: float, areas: Areas) -> str:
    """With a decimal only on a small map."""
    return f"{hectares:,.0f}" if areas.mapped_hectares > _SMALL_MAP_HECTARES else f"{hectares:,.1f}"


def percent(share: float) -> str:
    """Whole percentages, but for those that would round to none or all."""
    if np.isnan(share):
        return "undefined"
    if 0 < share <= 0.0005:
        return "under 0.1%"
    if 0.9995 <= share < 1:
        return "over 99.9%"
    return f"{share:.1%}" if 0 < share < 0.01 or 0.99 < share < 1 else f"{share:.0%}"


def main_confusion(scores: Evaluation, label: int) -> tuple[str, float] | None:
    """What a class is most often mistaken for, and the share of the class that is."""
    row = np.array(scores.confusion[label])
    errors = np.where(np.arange(len(row)) == label, 0, row)
    if not errors.any():
        return None
    return list(scores.classes)[errors.argmax()], errors.max() / row.sum()


def _doubtful_share(areas: Areas) -> float:
    if not (areas.quality and areas.quality.hectares):
        return 0
    return areas.quality.hectares / (areas.mapped_hectares + areas.quality.unmapped_hectares)


def _on_areas(areas: Areas) -> Iterator[str]:
    accuracy = areas.overall_accuracy
    if accuracy is None:
        yield (
            "These areas count the map's pixels, errors included, and so have no intervals. Areas "
            "fit to publish need a random sample of points, checked in the field or on imagery."
        )
        return
    yield (
        f"Checked at {areas.points:,} random points, the map is right on {percent(accuracy.value)} "
        f"of the land{_interval(accuracy.interval)}. The adjusted areas correct for its errors, "
        "and are the ones to quote."
    )
    overstated = []
    understated = []
    for name, area in areas.classes.items():
        low, high = area.adjusted_hectares.interval if area.adjusted_hectares else (0, np.inf)
        if area.mapped_hectares > high + 1e-6:
            overstated.append(name)
        elif area.mapped_hectares < low - 1e-6:
            understated.append(name)
    if overstated:
        yield f"The map shows more {_listed(overstated)} than there is."
    if understated:
        yield f"The map shows less {_listed(understated)} than there is."


def _on_agreement(scores: Evaluation) -> str:
    agreement = f"{percent(scores.oa)} of them{_interval(scores.intervals['oa'])}"
    if scores.subset == CROSS_VALIDATION:
        return (
            f"All {scores.pixels:,} labelled pixels trained the map, so they were tested by "
            "spatial cross-validation: each was predicted by a model that had not seen its "
            f"neighbourhood. Those models were right on {agreement}."
        )
    labels = f"{scores.pixels:,} pixels of the labels '{' + '.join(scores.against)}'"
    if scores.subset == "all":
        return (
            f"Compared with all {labels}, the map agrees on {agreement}. If some of them trained "
            "the map, it does worse than that elsewhere."
        )
    where = "" if scores.subset == UNTRAINED else f" in the {scores.subset} blocks"
    return f"Compared with {labels}{where}, kept out of training, the map agrees on {agreement}."


def _on_classes(scores: Evaluation) -> Iterator[str]:
    tested = {name: each for name, each in scores.classes.items() if each.support >= _FEW_PIXELS}
    name = min(tested, key=lambda name: tested[name].f1, default=None)
    if name and tested[name].f1 < _WEAK_F1:
        weakest = tested[name]
        sentence = (
            f"Of the classes with enough labels to judge, the least reliable is '{name}': the map "
            f"finds {percent(weakest.recall)} of it"
        )
        if not np.isnan(weakest.precision):
            sentence += f", and {percent(weakest.precision)} of what it shows as such is right"
        confusion = main_confusion(scores, list(scores.classes).index(name))
        if confusion:
            sentence += f". Where the map misses it, it most often shows '{confusion[0]}'"
        yield f"{sentence}."
    untested = [name for name in scores.classes if name not in tested]
    if untested:
        yield f"Too few labelled pixels (under {_FEW_PIXELS}) test {_listed(untested)}."
    if scores.blocks < _FEW_BLOCKS:
        places = "one block" if scores.blocks == 1 else f"{scores.blocks} blocks"
        yield f"The labels lie in only {places}, so the map may be better or worse elsewhere."


def _on_omissions(scores: Evaluation) -> Iterator[str]:
    yield from scores.omissions()
    unmapped = scores.left_out.get("unmapped")
    if unmapped:
        overall = scores.oa * scores.pixels / (scores.pixels + unmapped)
        yield f"If the unmapped pixels counted as errors, agreement would be {percent(overall)}."
    if scores.caveat:
        yield scores.caveat


def _interval(ends: tuple[float, float] | None) -> str:
    return f" (95% interval: {percent(ends[0])} to {percent(ends[1])})" if ends else ""


def _listed(names: list[str]) -> str:
    names = [f"'{name}'" for name in names]
    if len(names) > _MOST_NAMED + 1:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} more classes"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
