"""Whether a map contradicts what was declared for each field."""

from typing import Any

import numpy as np
import pyarrow as pa

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.labelling.codes import Codes
from ...cube.labelling.values import class_values, listed
from ...cube.legend import NO_LABEL, Legend


def declared_classes(column: Any, name: str, codes: Codes, legend: Legend) -> np.ndarray:
    """Each row's position in the legend; NO_LABEL if it is empty, or no class of the map."""
    cells = column.to_pandas(integer_object_nulls=True).rename(name)
    values = class_values(cells, [*codes.classes, *legend.names])
    classes = codes.translate([value for value in dict.fromkeys(values) if value])
    positions = {
        value: legend.position(each) for value, each in classes.items() if each in legend.names
    }
    unmatched = [value for value, each in classes.items() if each and value not in positions]
    remedy = (
        f"The map's classes are: {listed(list(legend.names))}. Say which each value is with "
        "--declared-codes, as in corn=maize."
    )
    if not positions:
        examples = listed(unmatched) or "nothing"
        raise CubeError(f"No value of {name} is a class of the map: it holds {examples}. {remedy}")
    if unmatched:
        note(f"Fields declared as {listed(unmatched)} are not checked. {remedy}")
    return np.array([positions.get(value or "", NO_LABEL) for value in values], np.uint8)


def contradictions(majorities: np.ndarray, declared: np.ndarray, has_confidence: bool) -> pa.Array:
    """Null unless most of the whole field has one class, of which the map is more sure than not."""
    can_tell = (declared != NO_LABEL) & (2 * majorities["agreeing"] > majorities["pixels"])
    if has_confidence:
        can_tell &= 2 * majorities["rated"] > majorities["agreeing"]
        can_tell &= majorities["percent_sum"] >= 50 * majorities["rated"]
    return pa.array(majorities["predicted"] != declared, mask=~can_tell)
