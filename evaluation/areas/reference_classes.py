"""Telling a class that the map lacks from a slip of the pen, a doubt or a synonym.

Any of those, taken for a class, would count as a map error and shrink the crop that was meant.
"""

import re
from collections import Counter
from collections.abc import Collection
from difflib import SequenceMatcher

import numpy as np

from ...cube.common.errors import CubeError
from ...cube.labelling.values import is_placeholder
from ...cube.legend import Legend, class_name
from .points import ReferencePoints

# Besides the placeholders of any labels. Nobody would give these as the crop at a point.
_DOUBT = re.compile(r".*[?\uff1f].*|x+|clouds?|cloudy|(can(no|')t|do(n't| not)) \w+")
_SYNONYMS = (
    {"maize", "corn", "mais", "maïs", "maíz", "玉米"},
    {"soybean", "soybeans", "soy", "soya", "soja", "soya bean", "soya beans", "大豆"},
    {"rice", "paddy", "paddy rice", "rice paddy", "水稻"},
    {"rapeseed", "rape", "canola", "oilseed rape", "colza", "油菜"},
    {"wheat", "小麦"},
    {"peanut", "peanuts", "groundnut", "groundnuts", "花生"},
    {"alfalfa", "lucerne"},
    {"other", "others", "其他", "其它"},
)
# A name that is used this often, and mostly on other land, is no slip for its look-alike.
_FEWEST_POINTS_OF_A_CLASS = 5
# A new name may mean a map class if this much of it lies there, and it takes this much of it.
_CONCENTRATED = 0.7
_TAKEN = 0.25


def reference_legend(
    points: ReferencePoints, legend: Legend, mapped: np.ndarray, confirmed: Collection[str]
) -> Legend:
    """The map's classes, then those that only the points have. `confirmed` ones pass unchecked."""
    names = points.rows["reference"].to_numpy()
    known = {*legend.names, *map(class_name, confirmed)}
    new = [name for name in dict.fromkeys(names) if name not in known]
    points.refuse(
        np.isin(names, [name for name in new if _is_doubt(name, legend)]),
        "have no reference class, or one in doubt. Label them; delete only those that cannot be "
        "labelled, since leaving out hard points biases the estimate",
    )
    classes = f"The map's classes are: {', '.join(legend.names)}."
    if new and not set(names) & set(legend.names):
        raise CubeError(f"{points.path} has the reference class '{new[0]}'. {classes}")
    for name in new:
        meant = _meant(name, mapped[names == name], legend, mapped)
        if meant:
            raise CubeError(
                f"{points.path} has the reference class '{name}', which the map lacks. If it means "
                f"'{meant}', write that. If it is a class of its own, name it in --extra-classes. "
                f"{classes}"
            )
    return Legend.of([*legend.names, *names])


def _is_doubt(name: str, legend: Legend) -> bool:
    """Such as `?`, `not sure` or `maize/soybean`."""
    choices = {class_name(part) for part in re.split(r"/|,|;|\+| or ", name)}
    is_undecided = len(choices) > 1 and choices <= set(legend.names)
    return is_undecided or is_placeholder(name) or bool(_DOUBT.fullmatch(name))


def _meant(name: str, lies_on: np.ndarray, legend: Legend, mapped: np.ndarray) -> str | None:
    """The map's class that a new name may stand for, given the map's classes at its points."""
    is_number = name.isdecimal()
    for position, other in enumerate(legend.names):
        there = np.count_nonzero(lies_on == position)
        is_elsewhere = len(lies_on) >= _FEWEST_POINTS_OF_A_CLASS and there < len(lies_on) / 2
        if any({name, other} <= synonyms for synonyms in _SYNONYMS):
            return other
        if not is_number and _looks_like(name, other) and not is_elsewhere:
            return other
    commonest, there = Counter(lies_on.tolist()).most_common(1)[0]
    is_code = is_number and not any(other.isdecimal() for other in legend.names)
    takes_over = there >= max(2, _TAKEN * np.count_nonzero(mapped == commonest))
    if is_code or (takes_over and there >= _CONCENTRATED * len(lies_on)):
        return legend.names[commonest]
    return None


def _looks_like(name: str, other: str) -> bool:
    """The same but for punctuation, word order, an abbreviation, or a slip in one letter."""
    if sorted(re.findall(r"[^\W_]+", name)) == sorted(re.findall(r"[^\W_]+", other)):
        return True
    name = re.sub(r"[\W_]", "", name)
    other = re.sub(r"[\W_]", "", other)
    is_plural = other in (f"{name}s", f"{name}es") or name in (f"{other}s", f"{other}es")
    if name == other or is_plural or (name.isascii() and other.startswith(name)):
        return True
    blocks = SequenceMatcher(None, name, other).get_matching_blocks()
    longest = max(len(name), len(other))
    return longest >= 4 and longest - sum(block.size for block in blocks) <= 1
