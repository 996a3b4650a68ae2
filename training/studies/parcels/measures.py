"""Tables about the parcels themselves, which need no run."""

import numpy as np
import pandas as pd

from ...parcels.split import SUBSETS, split_by_fold
from .subject import TableSubject


def classes(subject: TableSubject) -> pd.DataFrame:
    """The parcels of each label."""
    counts = subject.table.parcels["label"].value_counts()
    shares = counts.to_numpy(float) / len(subject.table)
    return pd.DataFrame({"Class": counts.index, "Parcels": counts.tolist(), "Share": shares})


def partition(subject: TableSubject) -> pd.DataFrame:
    """Each fold's subsets. Another seed would change only validation and calibration."""
    recipe = subject.recipe
    lines = []
    for fold in subject.folds("all"):
        assert fold is not None
        roles = split_by_fold(
            subject.table.parcels, subject.blocks, fold, recipe.split, recipe.seed
        )
        line = {"Test fold": fold}
        for role in (*SUBSETS, "test"):
            line[f"{role.capitalize()} parcels"] = int(np.sum(roles == role))
            line[f"{role.capitalize()} blocks"] = len(np.unique(subject.blocks[roles == role]))
        lines.append(line)
    return pd.DataFrame(lines)
