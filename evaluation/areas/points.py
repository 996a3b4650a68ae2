"""Reading labelled reference points."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from ...cube.common.errors import CubeError
from ...cube.common.file_options import FileOptions
from ...cube.common.tables import Kind, is_table, read_table
from ...cube.geo.projection import LON_LAT
from ...cube.geo.vectors import read_vectors
from ...cube.legend import NO_LABEL, class_name
from ..class_map import ClassMap, pixels_at
from ..training_labels import read_training_labels

_COLUMNS: dict[str, Kind] = {
    "id": "text",
    "lon": "number",
    "lat": "number",
    "map_class": "text",
    "stratum_hectares": "number",
    "reference": "text",
}
# A shapefile cuts the names of columns to ten letters.
_SHORTENED = {"stratum_he": "stratum_hectares"}
_BY_CHANCE = 0.001


@dataclass
class ReferencePoints:
    path: Path
    rows: Any
    """With `id`, `lon`, `lat` and `reference`, and what is left of the sample's design."""
    pixels: tuple[np.ndarray, np.ndarray]
    """Each point's row and column on the map."""

    @classmethod
    def read(cls, path: str | Path, map: ClassMap, options: FileOptions) -> ReferencePoints:
        """From a table or a vector file. Points with no place, or listed twice, are refused."""
        path = Path(path).expanduser()
        rows: Any = _read_rows(path, options)
        if "id" not in rows:
            rows["id"] = np.arange(1, len(rows) + 1)
        rows["reference"] = rows["reference"].fillna("").map(class_name)
        points = cls(path, rows, pixels_at(map.lattice, rows))
        points.refuse(rows["lon"].isna() | rows["lat"].isna(), "have no lon and lat in degrees")
        repeated = rows.duplicated(["id", "lon", "lat"])
        points.refuse(repeated, "are listed twice. Keep one row for each")
        return points

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, column: str) -> bool:
        """Whether a column of the sample's design is there. Half of one is an error."""
        if column not in self.rows or self.rows[column].isna().all():
            return False
        self.refuse(
            self.rows[column].isna(),
            f"have no {column}. Restore it; points added by hand cannot join a random sample",
        )
        return True

    def is_rounded_to(self, decimals: int) -> bool:
        degrees = self.rows[["lon", "lat"]].to_numpy()
        return np.allclose(degrees, degrees.round(decimals), rtol=0, atol=1e-9)

    def refuse(self, faulty: Any, fault: str) -> None:
        """Stop if any point is `faulty`, naming the first few."""
        ids = self.rows["id"][np.asarray(faulty)]
        if len(ids):
            shown = ", ".join(str(each) for each in ids.iloc[:8])
            raise CubeError(f"In {self.path}, {len(ids)} of the points (id {shown}) {fault}.")

    def refuse_training_points(self, map: ClassMap, class_pixels: np.ndarray) -> None:
        """A random sample may meet a training field now and then, but no oftener than chance."""
        labels = read_training_labels(map)
        if labels is None:
            return
        trained = np.unique(pixels_at(map.lattice, labels), axis=1)
        on_labels = pd.MultiIndex.from_arrays(self.pixels).isin(pd.MultiIndex.from_arrays(trained))
        if not on_labels.any():
            return

        def by_class(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            return np.bincount(map.read_at(rows, columns), minlength=NO_LABEL)[: len(class_pixels)]

        expected = by_class(*self.pixels) @ (by_class(*trained) / np.maximum(class_pixels, 1))
        # Doubled, since another map's sample may favour some land within this map's classes.
        too_many = pdtrc(on_labels.sum() - 1, 2 * expected) < _BY_CHANCE
        self.refuse(
            on_labels & too_many,
            "trained the map, so they would make it look better than it is. Label a new sample, "
            "drawn with `cube sample`",
        )


def _read_rows(path: Path, options: FileOptions) -> pd.DataFrame:
    if is_table(path):
        aliases = {name: [short] for short, name in _SHORTENED.items()}
        return read_table(path, _COLUMNS, ("lon", "lat", "reference"), options, aliases)
    features = read_vectors(path, LON_LAT, options)
    rows: Any = pd.DataFrame(features).rename(columns=lambda name: str(name).strip().lower())
    if "reference" not in rows or not (features.count_coordinates() == 1).all():
        raise CubeError(f"{path} needs points with a `reference` column, as `cube sample` writes.")
    rows = rows.rename(columns=_SHORTENED).reset_index(drop=True)
    rows[["lon", "lat"]] = features.get_coordinates().to_numpy()
    for name in rows.columns.intersection(["reference", "map_class"]):
        rows[name] = rows[name].convert_dtypes().astype("string")
    if "stratum_hectares" in rows:
        rows["stratum_hectares"] = pd.to_numeric(rows["stratum_hectares"], errors="coerce")
    return rows
