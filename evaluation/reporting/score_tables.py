"""The report's tables of scores against labels."""

import numpy as np

from ..html import Page
from ..scoring.scores import Evaluation, interval_text, summary_rows
from .trust import main_confusion, percent

_SCORES = {
    "oa": "Overall accuracy",
    "aa": "Average accuracy",
    "kappa": "Cohen's kappa",
    "macro_f1": "Mean F1 score",
    "miou": "Mean intersection over union",
}
_MEANINGS = {
    "oa": "The share of pixels on which the map and the labels agree",
    "aa": "The share of each class that the map finds, averaged over the classes",
    "kappa": "Agreement beyond what chance would give: 0 is none, and 1 is complete",
    "macro_f1": "Each class's balance of precision and recall, averaged over the classes",
    "miou": "Each class's overlap with its labels, averaged over the classes",
}
SUMMARY_COLUMNS = (_SCORES["oa"], _SCORES["macro_f1"], _SCORES["miou"], "Pixels scored")


def add_scores(page: Page, scores: Evaluation) -> None:
    page.heading("Scores against the labels")
    page.text(f"{scores.headline}.")
    rows = [
        [title, getattr(scores, name), interval_text(scores.intervals[name]), _MEANINGS[name]]
        for name, title in _SCORES.items()
    ]
    if not np.isnan(scores.boundary_f1):
        meaning = "How well the edges between classes match, to within one pixel"
        rows.append(["Boundary F1 score", scores.boundary_f1, "", meaning])
    page.class_table(["Score", "Value", "95% interval", "Meaning"], rows, ends_in_text=True)
    page.note(
        "A perfect score is 1. Intervals come from resampling blocks of land. Agreement with "
        "another map is not accuracy on the ground: both can be wrong together."
    )
    if scores.baseline:
        page.heading("Against the baseline", 3)
        columns = ["Score", "Map minus baseline", "95% interval"]
        page.class_table(columns, scores.baseline_rows(_SCORES))
        page.note(
            "Both are scored on the pixels that both have. A difference whose interval holds 0 "
            "could be chance."
        )
    for kind, groups in scores.strata.items():
        page.heading(f"By {kind}", 3)
        page.class_table([kind.capitalize(), *SUMMARY_COLUMNS], summary_rows(groups))


def add_classes(page: Page, scores: Evaluation, colours: dict[str, str]) -> None:
    page.heading("Each class")
    rows = []
    for label, (name, each) in enumerate(scores.classes.items()):
        confusion = main_confusion(scores, label)
        mistaken = f"{confusion[0]} ({percent(confusion[1])})" if confusion else ""
        rows.append([name, *vars(each).values(), mistaken])
    columns = ["Class", "Precision", "Recall", "F1 score", "Overlap", "Pixels", "Most mistaken for"]
    page.class_table(columns, rows, [colours[name] for name in scores.classes], ends_in_text=True)
    page.note(
        "Precision is the share of a class on the map that the labels confirm. Recall is the share "
        "of its labels that the map finds. The F1 score balances the two. Overlap, or intersection "
        "over union, is the land that both give the class, as a share of the land that either does."
    )
    page.heading("Confusion matrix", 3)
    page.matrix(list(scores.classes), np.array(scores.confusion))
