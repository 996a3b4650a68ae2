"""Which cubes a run may map, and from which periods."""

from types import SimpleNamespace

import pytest
from runs import radar_cube

from cropcube import models
from cropcube.cube import CubeError
from cropcube.cube.periods import season_days, season_periods
from cropcube.cube.physics import Radiometry
from cropcube.cube.store.store import Store
from cropcube.evaluation.prediction.compatibility import run_season, served_periods
from cropcube.models.dense.layout import months_of


def season(run, cube, asked=None, *, any_months=False, period="month"):
    days = season_days(season_periods(2015, run, period))
    card = SimpleNamespace(
        period=period, periods=days, months=months_of(days), any_months=any_months
    )
    held = season_periods(2020, cube, period)
    store = SimpleNamespace(manifest=SimpleNamespace(period=period), periods=lambda: held)
    return " ".join(each.name for each in run_season(card, store, asked).values())


@pytest.mark.parametrize(
    ("run", "cube", "asked", "any_months", "expected"),
    [
        ("7,8", "1-12", None, False, "2020-07 2020-08"),
        ("12-1", "10-4", None, False, "2019-12 2020-01"),
        ("6-9", "4-7", None, True, "2020-06 2020-07"),
        ("11-2", "6-12", None, True, "2020-11 2020-12"),
        ("6-9", "6-9", "6,9", True, "2020-06 2020-09"),
        ("11-2", "1-12", "1,2", True, "2020-01 2020-02"),
        ("7,8", "2019-08..2020-09", None, False, "2020-07 2020-08"),
        ("7,8", "2019-06..2020-09", "2019-07..2019-08", False, "2019-07 2019-08"),
    ],
)
def test_the_periods_of_one_season_are_read(run, cube, asked, any_months, expected):
    assert season(run, cube, asked, any_months=any_months) == expected


def test_a_month_of_ten_day_periods():
    found = season("6-9", "6-9", "7", any_months=True, period="10d")
    assert found == "2020-07-01 2020-07-11 2020-07-21"


@pytest.mark.parametrize(
    ("run", "cube", "asked", "any_months", "message"),
    [
        ("11-2", "1-12", None, False, "parts of two"),
        ("11-2", "1-12", None, True, "parts of two"),
        ("11-2", "1-12", "11-2", True, "no one season"),
        ("6-9", "6-8", None, False, "lacks month 9"),
        ("6-9", "8-10", None, True, "map from fewer: --months 8,9"),
        ("6-9", "6,7,10", None, True, "lacks month 8,9"),
        ("6-9", "1-3", None, True, "lacks month 6,7,8,9"),
        ("7,8", "6-9", "7", False, "trained for months 7,8, not 7"),
        ("7,8", "6-9", "6,7", True, "trained for months 7,8, not 6,7"),
        ("7,8", "2019-06..2020-09", None, False, "more than once"),
        ("6-9", "2019-06..2020-07", None, True, "more than once"),
    ],
)
def test_another_or_a_doubtful_season_is_refused(run, cube, asked, any_months, message):
    with pytest.raises(CubeError, match=message):
        season(run, cube, asked, any_months=any_months)


@pytest.fixture(scope="module")
def radar_card(trained_run):
    card = models.load(trained_run).card
    radar = {"sensors": ("s1",), "units": {"s1": "dB"}, "orbits": ("descending",)}
    return card.model_copy(update=radar | {"any_months": True})


def test_a_cube_built_before_its_season_ends_is_read_as_far_as_it_goes(radar_card, tmp_path):
    store = Store.open(radar_cube(tmp_path, days=["06-05", "07-05"], months="6-9"))
    assert served_periods(radar_card, store).times == (0, 1)
    with pytest.raises(CubeError, match="no Sentinel-1 scene for 2019-08"):
        served_periods(radar_card.model_copy(update={"any_months": False}), store)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"orbit": "ascending"}, "orbit direction is descending and the cube's is ascending"),
        ({"crs": "EPSG:3857"}, r"on the ground is 10 m and the cube's is 7\.2 m"),
    ],
)
def test_another_geometry_is_refused(radar_card, tmp_path, options, message):
    with pytest.raises(CubeError, match=message):
        served_periods(radar_card, Store.open(radar_cube(tmp_path, **options)), "7")


def test_other_radiometry_and_missing_bands_are_refused(trained_run, labelled_cube):
    card = models.load(trained_run).card
    store = Store.open(labelled_cube)
    assert served_periods(card, store).times == (0, 1, 2, 3)
    measured = card.radiometry
    with_offset = Radiometry(leaf_red=measured.leaf_red + 0.1, dark_red=measured.dark_red + 0.1)
    changes = {
        "wrong Sentinel-2 offset": {"radiometry": with_offset},
        "needs the band B8A": {"channels": ("B8A", *card.channels[1:])},
        "--period 10d": {"period": "10d"},
    }
    for message, change in changes.items():
        with pytest.raises(CubeError, match=message):
            served_periods(card.model_copy(update=change), store)
