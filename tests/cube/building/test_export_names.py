from datetime import date
from pathlib import Path

import pytest

from cropcube.cube import CubeError
from cropcube.cube.building.export_names import named_day


@pytest.mark.parametrize(
    ("name", "day"),
    [
        ("S2_2019_05_10m", None),
        ("S2_2019_05_20M_median", None),
        ("S2_2019-05-11_10d", 11),
        ("吉林2019年5月", None),
        ("吉林2019年5月21日", 21),
        ("2019-05-01_2019-06-01", 1),
        ("S2A_20190503T024551_20201005T101010", 3),
    ],
)
def test_only_a_day_is_read_as_one(name, day):
    assert named_day(Path(f"{name}.tif"), None) == (date(2019, 5, day or 1), bool(day))


def test_a_composite_of_two_months_is_refused():
    with pytest.raises(CubeError, match="spans 2019-05-01 to 2019-06-30"):
        named_day(Path("2019-05-01_2019-06-30.tif"), None)
