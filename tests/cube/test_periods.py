from datetime import date, timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cropcube.cube import CubeError
from cropcube.cube.periods import (
    FIRST_DAYS,
    Period,
    match_season,
    season_days,
    season_periods,
    select_months,
)


def names(periods):
    return [period.name for period in periods]


@pytest.mark.parametrize(
    ("months", "first", "last", "count"),
    [
        ("Jun - Sep", "2019-06", "2019-09", 4),
        ([9, 8, 7, 6], "2019-06", "2019-09", 4),
        ("8,7", "2019-07", "2019-08", 2),
        ("6-9,7", "2019-06", "2019-09", 4),
        ("10-4", "2018-10", "2019-04", 7),
        ("10-11,2-4", "2018-10", "2019-04", 5),
        ("9-10,4-7", "2018-09", "2019-07", 6),
        ("9-12,1-10", "2018-09", "2019-10", 14),
        ("1-12,1-12", "2018-01", "2019-12", 24),
        ("2017-11..2019-10", "2017-11", "2019-10", 24),
        (["2019-07", "2018-07"], "2018-07", "2019-07", 2),
    ],
)
def test_months_as_people_type_them(months, first, last, count):
    found = names(season_periods(2019, months))
    assert (found[0], found[-1], len(found)) == (first, last, count)


@pytest.mark.parametrize(
    ("months", "cause"),
    [
        ("13", "Write them as"),
        ("2019-13", "Write them as"),
        ("2017-10..2019-10", "more than the 24"),
        ("2017-06..2018-06", "end in 2018"),
    ],
)
def test_bad_months(months, cause):
    with pytest.raises(CubeError, match=cause):
        season_periods(2019, months)


@given(st.sampled_from(list(FIRST_DAYS)), st.dates(date(2019, 1, 1), date(2020, 12, 31)))
def test_periods_cover_each_day_once(length, day):
    periods = season_periods(2020, "1-12,1-12", length)
    assert all(one.end + timedelta(days=1) == other.start for one, other in pairwise(periods))
    holding = [period for period in periods if period.start <= day <= period.end]
    assert holding == [Period.containing(day, length)]
    assert Period.named(holding[0].name, length) == holding[0]


def test_months_are_selected_from_one_season():
    two_years = season_periods(2020, "1-12,1-12")
    assert names(select_months(two_years, "7,8")) == ["2020-07", "2020-08"]
    assert names(select_months(two_years, "12-1")) == ["2019-12", "2020-01"]
    assert names(select_months(two_years, "2019-07")) == ["2019-07"]
    assert names(select_months(season_periods(2020, "11-2"), "1,12")) == ["2019-12", "2020-01"]
    assert len(select_months(season_periods(2020, "6-9", "10d"), 7)) == 3
    with pytest.raises(CubeError, match="no one season"):
        select_months(season_periods(2020, "1-12"), "11-2")
    with pytest.raises(CubeError, match="lacks month 5"):
        select_months(season_periods(2020, "6-9"), "5-6")


def test_a_run_is_matched_to_one_season():
    winter = season_days(season_periods(2019, "11-2"))
    summer = season_days(season_periods(2019, "6-9"))

    def matched(days, months):
        return names(match_season(days, season_periods(2021, months)).values())

    assert matched(winter, "1-12,1-12") == ["2020-11", "2020-12", "2021-01", "2021-02"]
    assert matched(winter, "10-12") == ["2021-11", "2021-12"]
    assert matched(summer, "4-7") == ["2021-06", "2021-07"]
    assert matched(summer, "1-3") == []
    with pytest.raises(CubeError, match=r"November to February.*parts of two"):
        matched(winter, "1-12")
