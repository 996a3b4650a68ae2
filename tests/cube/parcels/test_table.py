from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import parcel_rows, saved

from cropcube.cube.common.errors import CubeError
from cropcube.cube.parcels import read_parcels, table
from cropcube.cube.parcels.area import Area, same_parcel
from cropcube.cube.parcels.blocks import assign_blocks, spatial_blocks
from cropcube.cube.parcels.season import MONTH_ENDS, Season, parse_checkpoints

ROWS = parcel_rows(30)


def test_csv_in_any_order_equals_parquet(tmp_path):
    clean = read_parcels(saved(ROWS, tmp_path / "a.parquet"))
    untidy = pd.concat([ROWS, ROWS[:5]]).sample(frac=1, random_state=0)
    untidy = untidy.assign(sensor=untidy.sensor.str.upper(), label=untidy.label.str.title())
    other = read_parcels(saved(untidy, tmp_path / "b.csv"))
    assert other.parcels.label.tolist() == clean.parcels.label.tolist()
    assert list(other.series) == ["s2", "s1a", "s1d"]
    for sensor, series in other.series.items():
        expected = ROWS[ROWS.sensor == sensor].sort_values(["id", "date"])
        np.testing.assert_array_equal(series.parcel, expected.id)
        np.testing.assert_allclose(series.values, expected[list(series.columns)], rtol=1e-6)
        np.testing.assert_array_equal(series.values, clean.series[sensor].values)


def test_parts_hold_whole_parcels(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "PART_ROWS", 200)
    parts = list(table.read_parts(saved(ROWS, tmp_path / "a.parquet")))
    counts = pd.concat([pd.Series(p.observations(date.max), p.parcels.id) for p in parts])
    assert len(parts) > 2
    assert counts.sort_index().tolist() == ROWS.groupby("id").size().tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"B04": ROWS.B04 * 10000}, "B04 .* raw counts"),
        ({"B08": ROWS.B08.mask(ROWS.date > "2019-09-01", ROWS.B08 * 10000)}, "B08 .* raw counts"),
        ({"B04": (ROWS.B04 * 10000).mask(ROWS.id == 0, -12)}, "B04 .* raw counts"),
        ({"VH": 10 ** (ROWS.VH / 10)}, "VH .* linear power"),
        ({"VV": ROWS.VV.mask(ROWS.date > "2019-09-01", 10 ** (ROWS.VV / 10))}, "linear power"),
        ({"B04": ROWS.B04.mask(ROWS.index == 3, -9999)}, "Leave missing values empty"),
        ({"cloud": ROWS.cloud * 100}, "cloudy share"),
        ({"label": ROWS.label.mask(ROWS.index == 3, "rye")}, "one label"),
        ({"id": ROWS.id % 2, "label": "rye"}, "two different s2 rows"),
        ({"sensor": ROWS.sensor.replace("s2", "landsat")}, "landsat"),
        ({"lon": ROWS.lon * 50000}, "degrees"),
        ({"date": ROWS.date.mask(ROWS.index == 3)}, "lacks its date"),
    ],
)
def test_wrong_values_are_named(tmp_path, change, cause):
    with pytest.raises(CubeError, match=cause):
        read_parcels(saved(ROWS.assign(**change), tmp_path / "a.parquet"))


def test_rows_of_zeros_are_gaps(tmp_path, capsys):
    gaps, bands = ROWS.date.dt.month == 6, ["B04", "B08", "B08_std", "VV", "VH"]
    rows = ROWS.assign(**{name: ROWS[name].mask(gaps, 0) for name in bands})
    read = read_parcels(saved(rows, tmp_path / "a.parquet"))
    assert read.observations(date.max).tolist() == ROWS[~gaps].groupby("id").size().tolist()
    assert f"{gaps.sum()} rows are zero" in " ".join(capsys.readouterr().err.split())


def test_empty_cells_are_counted(tmp_path, capsys):
    read_parcels(saved(ROWS.assign(B04=ROWS.B04.mask(ROWS.index < 3)), tmp_path / "a.csv"))
    assert "3 s2 rows have empty cells" in " ".join(capsys.readouterr().err.split())


def test_a_season_may_cross_the_new_year():
    season = Season.around(date(2019, 12, 5), parse_checkpoints("11-30, 12-31, 2-29"))
    assert season.checkpoints == (date(2019, 11, 30), date(2019, 12, 31), date(2020, 2, 29))
    assert season.days([date(2019, 12, 31)]) == -1
    assert Season(2021, season.month_days).checkpoints[-1] == date(2021, 2, 28)
    for bad in ("06-30,05-31,07-31", "06-31", "june", "06-30,06-30"):
        with pytest.raises(CubeError):
            parse_checkpoints(bad)


def test_the_autumn_before_is_not_the_season(tmp_path):
    autumn = parcel_rows(30, year=2018).query("date >= '2018-09-01'").assign(label=None)
    rows = pd.concat([ROWS.query("date < '2019-06-01'"), autumn])
    assert Season.of(read_parcels(saved(rows, tmp_path / "a.parquet")), MONTH_ENDS).year == 2019


@given(st.lists(st.integers(1, 50), min_size=3, max_size=40), st.integers(0, 99))
def test_dealing_keeps_blocks_whole_and_no_group_empty(sizes, seed):
    blocks = np.repeat(np.arange(len(sizes)), sizes)
    groups = assign_blocks(blocks, [0.7, 0.1, 0.2], seed)
    assert set(groups) == {0, 1, 2}
    assert (pd.Series(groups).groupby(blocks).nunique() == 1).all()
    assert abs(np.sum(groups == 0) - 0.7 * len(blocks)) <= 2 * max(sizes)


def test_blocks_are_as_wide_as_stated():
    parcels = parcel_rows(2000, sensors=["s1"]).drop_duplicates("id")
    blocks, kind = spatial_blocks(parcels)
    extent = parcels.groupby(blocks)[["lon", "lat"]].agg(np.ptp).max() * [78.3, 111.2]
    assert kind == "5 km blocks"
    assert extent.between(4.5, 5.1).all()


@pytest.mark.parametrize("west", [10, 179.5])
def test_an_area_leaves_out_gaps_and_the_land_beyond(west):
    def placed(shift, seed):
        parcels = parcel_rows(300, west=west + shift, seed=seed, sensors=["s1"])
        return parcels.assign(lon=(parcels.lon + 180) % 360 - 180).drop_duplicates("id")

    area = Area.around(pd.concat([placed(0, 0), placed(4, 1)]))
    assert area.holds(placed(0, 2)).mean() > 0.95
    assert not area.holds(placed(2, 3)).any()
    assert not area.holds(placed(-1.05, 4)).any()


def test_a_parcel_is_known_by_its_place_and_where_that_is_shared_by_its_id():
    used = pd.DataFrame({"id": [1, 2, 3], "lon": [10, 11, 11], "lat": 45})
    new = pd.DataFrame({"id": ["x", "1", "3", "4"], "lon": [10.00001, 12, 11, 11], "lat": 45})
    assert same_parcel(new, used).tolist() == [0, -1, 2, -1]
