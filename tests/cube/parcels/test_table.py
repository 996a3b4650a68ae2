import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import parcel_rows, saved

from cropcube.cube.common.errors import CubeError
from cropcube.cube.parcels import read_parcels, reading
from cropcube.cube.parcels.area import Area
from cropcube.cube.parcels.blocks import assign_blocks, spatial_blocks
from cropcube.cube.parcels.places import paired, same_parcel
from cropcube.cube.parcels.reading import ParcelFile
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
    monkeypatch.setattr(reading, "PART_ROWS", 200)
    parts = [rows.table() for rows in ParcelFile(saved(ROWS, tmp_path / "a.parquet")).parts()]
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
        ({"B04": ROWS.B04.mask(ROWS.index == 3, -70)}, "Leave missing values empty"),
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


def test_placeholders_and_stray_signs_make_no_class(tmp_path):
    typed = ["winter wheat", "Winter_Wheat", "winter wheat", "?", "unknown", "玉米", "玉 米"]
    rows = ROWS[ROWS.id < len(typed)]
    rows = rows.assign(label=np.array(typed)[rows.id])
    rows.loc[rows.index[rows.id == 0][0], "label"] = "?"
    labels = read_parcels(saved(rows, tmp_path / "a.csv")).parcels.label
    assert labels.fillna("").tolist() == [*["winter wheat"] * 3, "", "", "玉米", "玉米"]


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
def test_assigning_keeps_blocks_whole_and_no_group_empty(sizes, seed):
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


def test_a_moved_parcel_is_still_known_but_a_deleted_ones_call_goes_to_no_neighbour():
    ten_metres = 10 / 111_200
    before = pd.DataFrame({"id": range(4), "lon": 10.0, "lat": 45 + ten_metres * np.arange(4)})
    moved = before.assign(lat=before.lat + 0.8 * ten_metres)
    assert same_parcel(moved, before).tolist() == [0, 1, 2, 3]
    assert same_parcel(before.assign(lon=10.002), before).tolist() == [0, 1, 2, 3]
    assert paired(before.assign(lon=10.002), before).tolist() == [-1] * 4
    renumbered = before[1:].assign(id=range(3))
    assert paired(renumbered, before).tolist() == [1, 2, 3]
    assert paired(before, renumbered).tolist() == [-1, 0, 1, 2]


def assert_same_table(read, expected):
    pd.testing.assert_frame_equal(read.parcels.astype({"id": int}), expected.parcels)
    assert list(read.series) == list(expected.series)
    for own, other in zip(read.series.values(), expected.series.values(), strict=True):
        assert own.columns == other.columns
        np.testing.assert_allclose(own.values, other.values, atol=1e-6)


def test_earth_engine_and_spreadsheet_files_equal_a_clean_one(tmp_path):
    rows = parcel_rows(6).assign(label="maïs")
    clean = read_parcels(saved(rows, tmp_path / "a.parquet"))
    points = [
        json.dumps({"type": "Point", "coordinates": place})
        for place in zip(rows.lon, rows.lat, strict=True)
    ]
    exported = rows.rename(columns={"B04": "B4_mean", "B08": "B8", "B08_std": "B8_stdDev"})
    exported = exported.drop(columns=["lon", "lat"]).assign(**{".geo": points})
    exported.to_csv(tmp_path / "b.csv", index=False, encoding="windows-1252")
    file = ParcelFile.at(tmp_path / "b.csv", encoding="windows-1252")
    assert_same_table(file.rows().table(), clean)
    both = pd.concat([rows.assign(farm="mine"), rows.assign(farm="theirs", id=rows.id + 9)])
    book = saved(both.rename(columns={"lon": "Longitude", "lat": "Latitude"}), tmp_path / "c.xlsx")
    assert_same_table(ParcelFile.at(book, where="farm = 'mine'").rows().table(), clean)
    with pytest.raises(CubeError, match="both B4_mean and B4_median could be B04"):
        read_parcels(saved(exported.assign(B4_median=0.1), tmp_path / "d.csv"))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_earth_engines_times_and_orbits_stand_for_date_and_sensor(tmp_path, suffix):
    times = (ROWS.date - pd.Timestamp(0)) // pd.Timedelta("1ms") + 37_000_123
    orbits = ROWS.sensor.map({"s1a": "ASCENDING", "s1d": "DESCENDING"})
    exported = ROWS.drop(columns=["date", "sensor"])
    exported = exported.assign(**{"system:time_start": times, "orbitProperties_pass": orbits})
    clean = read_parcels(saved(ROWS, tmp_path / "a.parquet"))
    assert_same_table(read_parcels(saved(exported, tmp_path / f"b.{suffix}")), clean)


def test_without_a_sensor_column_one_row_may_hold_both(tmp_path):
    rows = parcel_rows(30, sensors=("s2", "s1"))
    rows["date"] = rows.date.mask(rows.sensor == "s1", rows.date - pd.Timedelta(days=3))
    stacked = rows.drop(columns="sensor").groupby(["id", "date"], as_index=False).first()
    assert len(stacked) < len(rows)
    table = read_parcels(saved(stacked, tmp_path / "b.parquet"))
    clean = read_parcels(saved(rows, tmp_path / "a.parquet"))
    assert list(table.series) == ["s2", "s1"]
    for sensor, series in table.series.items():
        np.testing.assert_array_equal(series.values, clean.series[sensor].values)
        np.testing.assert_array_equal(series.dates, clean.series[sensor].dates)


@pytest.mark.parametrize("fill", [-9999, -0.9999, 6.5535, 65535])
def test_fill_values_are_gaps(tmp_path, fill):
    gaps = ROWS.index.isin([3, 40])
    filled, empty = (ROWS.assign(B04=ROWS.B04.mask(gaps, value)) for value in (fill, np.nan))
    assert_same_table(
        *(read_parcels(saved(rows, tmp_path / "a.parquet")) for rows in (filled, empty))
    )


def test_an_offset_is_refused_unless_the_option_settles_it(tmp_path):
    def leafy(year, offset=0.0):
        rows = parcel_rows(30, year=year, sensors=["s2"]).assign(B02=0.03, B04=0.04, B08=0.45)
        return rows.assign(**{band: rows[band] + offset for band in ("B02", "B04", "B08")})

    clean = read_parcels(saved(leafy(2022), tmp_path / "a.parquet"))
    path = saved(leafy(2022, 0.1), tmp_path / "b.parquet")
    with pytest.raises(CubeError, match="--offset 1000"):
        read_parcels(path)
    assert_same_table(ParcelFile(path, offset=1000).rows().table(), clean)
    assert ParcelFile(path, offset=0).rows().table().series["s2"].values[0, 0] > 0.12
    with pytest.raises(CubeError, match="since 2022-01-25"):
        read_parcels(saved(pd.concat([leafy(2021), leafy(2022, 0.1)]), tmp_path / "c.parquet"))
    mostly = pd.concat([leafy(2021)[:60], *(leafy(year, 0.1) for year in range(2022, 2027))])
    with pytest.raises(CubeError, match="since 2022-01-25"):
        read_parcels(saved(mostly, tmp_path / "d.parquet"))


def summer(year, **options):
    rows = parcel_rows(30, year=year, **options)
    return rows[rows.date.dt.month.between(6, 9)]


def test_each_season_has_its_own_parcels_crops_and_places(tmp_path):
    """Ids 0 to 19 are of 2018, and 10 to 29 of 2019, when they name other fields."""
    years = {2018: summer(2018).query("id < 20"), 2019: summer(2019, seed=1).query("id >= 10")}
    rows = ParcelFile(saved(pd.concat(years.values()), tmp_path / "a.parquet")).rows()
    for year, own in years.items():
        expected = read_parcels(saved(own, tmp_path / "own.parquet"))
        assert_same_table(rows.labelled(Season(year)), expected)


@pytest.mark.parametrize(("first", "last"), [("2018-09", "2019-05"), ("2018-08", "2020-02")])
def test_a_long_lead_in_is_no_season(tmp_path, first, last):
    rows = pd.concat([parcel_rows(5, year=year) for year in (2018, 2019)])
    rows = rows[rows.date.between(first, last)]
    seasons = ParcelFile(saved(rows, tmp_path / "a.parquet")).rows().seasons(MONTH_ENDS)
    assert list(seasons) == [Season(2019)]
