import errno
import itertools

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from made_up import parcel_rows, saved

from cropcube.cube.common.errors import CubeError
from cropcube.cube.parcels import reading
from cropcube.evaluation.parcels import calibrate, decide
from cropcube.evaluation.parcels import calibration as calibration_module
from cropcube.evaluation.parcels.calibrated_run import CalibratedRun

ROWS = parcel_rows(150, seed=1)
TRUTH = ROWS.groupby("id").label.first()


def on_the_same_fields(rows):
    return rows.drop(columns=["lon", "lat"]).join(
        ROWS.groupby("id")[["lon", "lat"]].first(), on="id"
    )


@pytest.fixture
def decided(trained, tmp_path):
    numbers = itertools.count()

    def decided(rows, as_of, out=None, **options):
        out = tmp_path / (out or f"{next(numbers)}.parquet")
        table = saved(rows, tmp_path / "table.parquet")
        decided.report = decide(trained, table, as_of=as_of, out=out, **options)
        return pd.read_parquet(out).set_index("id") if out.suffix == ".parquet" else out

    return decided


def test_parcels_are_accepted_at_checkpoints_and_rightly(decided):
    rows = decided(ROWS.drop(columns="label"), "2019-08-15")
    accepted = rows[rows.decision == "accept"]
    assert rows.index.tolist() == list(range(150))
    assert len(accepted) > 100
    assert (accepted.accepted_class != TRUTH[accepted.index]).mean() < 0.08
    assert accepted.accepted_on.dt.is_month_end.all()
    assert accepted.accepted_on.max() <= pd.Timestamp("2019-07-31")
    assert "calibrate --as-of 2019-08-15" in str(decided.report)
    assert set(decided(ROWS, "2019-04-29").decision) == {"defer"}


def test_nothing_dated_later_matters(decided):
    whole = ROWS.assign(declared=ROWS.label).sort_values("date", ascending=False)
    later = whole.date > "2019-06-10"
    changes = {"B08": 5000, "VV": 0.3, "cloud": 70, "lon": 50, "label": "rye", "declared": "rye"}
    changed = whole.assign(**{name: whole[name].mask(later, x) for name, x in changes.items()})
    expected = decided(whole, "2019-06-10")
    for rows in (changed, whole[~later]):
        pd.testing.assert_frame_equal(decided(rows, "2019-06-10"), expected, check_exact=True)


def test_a_long_table_in_parts_gives_the_same(decided, monkeypatch):
    expected = decided(ROWS, "2019-09-30")
    monkeypatch.setattr(reading, "PART_ROWS", 1000)
    pd.testing.assert_frame_equal(decided(ROWS, "2019-09-30"), expected, atol=2e-5)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "gpkg", "geoparquet"])
def test_acceptances_carry_forward_whatever_came_since(decided, suffix):
    may = decided(ROWS, "2019-05-31")
    locked, previous = may[may.decision == "accept"], decided(ROWS, "2019-05-31", f"may.{suffix}")
    others = on_the_same_fields(parcel_rows(150, seed=2)).query(f"id != {locked.index[0]}")
    columns = ["decision", "accepted_class", "accepted_on"]
    afresh, carried = (
        decided(others, "2019-09-30"),
        decided(others, "2019-09-30", previous=previous),
    )
    assert (afresh.accepted_class.reindex(locked.index) != locked.accepted_class).any()
    pd.testing.assert_frame_equal(carried.loc[locked.index, columns], locked[columns])
    assert carried.accepted_on[may.decision == "defer"].min() > pd.Timestamp("2019-05-31")
    with pytest.raises(CubeError, match="decided after"):
        decided(ROWS, "2019-05-01", previous=previous)
    with pytest.raises(CubeError, match="not of season 2020"):
        decided(parcel_rows(150, year=2020), "2020-09-30", previous=previous)


@pytest.mark.parametrize("elsewhere", [{"year": 2020}, {"west": 12}, {"sensors": ["s2", "s1a"]}])
def test_elsewhere_is_provisional_until_calibrated(decided, trained, tmp_path, elsewhere):
    rows, year = parcel_rows(150, seed=3, **elsewhere), elsewhere.get("year", 2019)
    before = decided(rows, f"{year}-07-31", "before.parquet")
    assert "provisional" in set(before.decision) <= {"provisional", "defer"}
    assert not any("Calibrated on" in note for note in decided.report.notes)

    sample = saved(parcel_rows(800, seed=4, **elsewhere), tmp_path / "sample.parquet")
    calibrate(trained, sample, as_of=f"{year}-07-31")
    after = decided(rows, f"{year}-09-30", previous=tmp_path / "before.parquet")
    assert (after.decision == "accept").mean() > 0.5
    assert (after.decision[before.decision == "provisional"] == "accept").mean() > 0.8
    afresh = decided(rows, f"{year}-09-30")
    beyond_calibration = afresh.accepted_on > pd.Timestamp(year, 7, 31)
    assert set(afresh.decision[beyond_calibration]) <= {"provisional"}
    assert (decided(ROWS, "2019-09-30").decision == "accept").mean() > 0.5


def assert_dates_agree(decided):
    """Returns the decisions of September, having checked those of earlier days against them."""
    last, columns = decided(ROWS, "2019-09-30"), ["decision", "accepted_class", "accepted_on"]
    for day in ("2019-04-30", "2019-06-30"):
        called = decided(ROWS, day).query("decision != 'defer'")
        pd.testing.assert_frame_equal(called[columns], last.loc[last.accepted_on <= day, columns])
    return last


def test_failing_on_the_same_parcels_at_an_earlier_date_changes_nothing(
    home, decided, trained, monkeypatch
):
    expected = decided(ROWS, "2019-09-30")
    monkeypatch.setattr(calibration_module, "choose", lambda *_: None)
    report = calibrate(trained, home / "table.parquet", as_of="2019-06-30")
    assert "Nothing is saved" in str(report)
    assert "deferred" not in str(report)
    pd.testing.assert_frame_equal(assert_dates_agree(decided), expected)


def test_failing_on_new_labels_withdraws_the_bound_and_there_is_a_way_back(
    home, decided, trained, tmp_path
):
    expected = decided(ROWS, "2019-09-30")
    mislabelled = saved(ROWS.assign(label="wheat"), tmp_path / "new.parquet")
    for _ in range(2):  # The second time, the parcels are no longer new.
        report = calibrate(trained, mislabelled, as_of="2019-06-30")
        assert report.saved
        assert set(assert_dates_agree(decided).decision) == {"defer"}
    calibrate(trained, home / "table.parquet")
    pd.testing.assert_frame_equal(decided(ROWS, "2019-09-30"), expected)


def test_a_midseason_calibration_decides_every_date_in_trainings_area(home, decided, trained):
    report = calibrate(trained, home / "table.parquet", as_of="2019-06-30", risk=0.2)
    assert report.calibration.scope.area == CalibratedRun.open(trained).calibrations[0].scope.area
    assert "after 2019-06-30 are provisional" in " ".join(str(report).split())
    last = assert_dates_agree(decided)
    assert (last.decision == "accept").mean() > 0.5
    assert last.accepted_on[last.decision == "accept"].max() <= pd.Timestamp("2019-06-30")


def test_a_survey_of_one_corner_never_stands_for_trainings_area(trained, tmp_path):
    corner = (
        parcel_rows(700, seed=6).eval("lon = 10.3 + (lon - 10) / 5").eval("lat = lat / 2 + 22.6")
    )
    for _ in range(2):
        area = calibrate(trained, saved(corner, tmp_path / "c.parquet")).calibration.scope.area
        assert area.holds(ROWS).mean() < 0.3


@pytest.mark.parametrize(
    ("every", "last", "as_of", "through", "said"),
    [
        (5, "07-20", "2019-07-31", "07-31", ""),
        (5, "07-05", "2019-08-15", "07-31", ""),
        (5, "07-20", "2019-09-30", "07-31", "stop on 2019-07-20, too long before 2019-08-31"),
        (12, "09-19", None, "09-30", ""),
        (20, "09-12", None, "09-30", ""),
        (5, "09-12", None, "08-31", "give --as-of 2019-09-30"),
    ],
)
def test_which_checkpoints_a_table_reaches(
    trained, tmp_path, capsys, every, last, as_of, through, said
):
    days = pd.date_range(end=f"2019-{last}", periods=5, freq=f"{every}D")
    first = ROWS[ROWS.sensor == "s1a"].drop_duplicates("id")
    table = saved(pd.concat(first.assign(date=day) for day in days), tmp_path / "t.parquet")
    report = calibrate(trained, table, as_of=as_of)
    assert str(report.calibration.scope.through) == f"2019-{through}"
    notes = " ".join(capsys.readouterr().err.split())
    assert said in notes if said else "too long" not in notes


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "gpkg", "geoparquet"])
def test_the_same_decisions_again_are_no_error(decided, tmp_path, suffix):
    out, rows = tmp_path / f"d.{suffix}", ROWS.assign(declared=ROWS.label.mask(ROWS.id < 5))
    decided(rows, "2019-05-31", out.name)
    before = out.read_bytes()
    decided(rows, "2019-05-31", out.name)
    assert not decided.report.written
    with pytest.raises(CubeError, match="--overwrite"):
        decided(rows.assign(B08=rows.B08 + 0.02), "2019-05-31", out.name)
    assert out.read_bytes() == before


def test_a_new_calibration_leaves_acceptances_as_they_were(home, decided, trained, tmp_path):
    june = decided(ROWS, "2019-06-30", "june.parquet").query("decision == 'accept'")
    assert calibrate(trained, home / "table.parquet", risk=0.001).calibration.policy is None
    columns = ["decision", "accepted_class", "accepted_on"]
    carried = decided(ROWS, "2019-09-30", previous=tmp_path / "june.parquet")
    assert len(june) > 50
    pd.testing.assert_frame_equal(carried.loc[june.index, columns], june[columns])


def test_too_few_labels_defer_and_say_how_many_more(decided, trained, tmp_path, run):
    rows = parcel_rows(60, year=2020, seed=5)
    code, out, _ = run("parcels", "calibrate", trained, saved(rows, tmp_path / "few.csv"))
    assert code == 0
    assert "more labelled parcels" in " ".join(out.split())
    assert set(decided(rows, "2020-09-30").decision) == {"defer"}


def test_calibration_leaves_out_what_training_used(home, trained):
    roles = pd.read_parquet(trained / "parcels.parquet").role
    report = calibrate(trained, home / "table.parquet", risk=0.1)
    assert report.calibration.parcels == (roles == "calibration").sum()


def test_declarations_and_unobserved_parcels(decided):
    declared = TRUTH.mask(TRUTH.index < 40, "Wheat.").mask(TRUTH.index == 50, "hemp")
    unobserved = ROWS[["id", "lon", "lat"]][:1].assign(id=999)
    rows = decided(
        pd.concat([ROWS.assign(declared=ROWS.id.map(declared)), unobserved]), "2019-09-30"
    )
    checked = rows.drop(50).query("decision == 'accept'")
    expected = checked.accepted_class != checked.declared.str.strip(".")
    assert rows.contradicts_declared.dropna().to_dict() == expected.to_dict()
    assert rows.contradicts_declared.sum() > 10
    assert rows.decision[999] == "defer"
    assert pd.isna(rows.predicted[999])


def test_the_register_reaches_the_decisions(decided):
    shapes = shapely.buffer(shapely.points(ROWS.id * 100.0, 5e6), 10, quad_segs=1)
    own = {"farm": "=farm " + ROWS.id.astype(str), "Confidence": "high", "NDVI": ROWS.B08}
    shapeless = pd.DataFrame({"id": [150], "farm": ["none"]})
    rows = pd.concat([gpd.GeoDataFrame(ROWS.assign(**own), geometry=shapes, crs=32632), shapeless])
    rows["register_row"] = 150 - rows.id
    mapped = gpd.read_file(decided(rows, "2019-09-30", "map.gpkg"))
    assert mapped.crs == rows.crs
    assert mapped.id.tolist() == list(range(150, -1, -1))
    assert mapped.farm.tolist() == ["none", *(f"=farm {number}" for number in mapped.id[1:])]
    assert "register_Confidence" in mapped
    assert "NDVI" not in mapped
    np.testing.assert_allclose(mapped.centroid.x[1:], mapped.id[1:] * 100, atol=1e-6)
    sheet = pd.read_excel(decided(rows, "2019-09-30", "sheet.xlsx"))
    assert sheet[["farm", "decision"]].to_dict() == mapped[["farm", "decision"]].to_dict()


UNLIKE = {
    "offset": lambda rows: rows.assign(B04=rows.B04 + 0.1, B08=rows.B08 + 0.1),
    "scale": lambda rows: rows.assign(B04=rows.B04 * 2, B08=rows.B08 * 2),
    "radar units": lambda rows: rows.assign(VV=rows.VV + 6, VH=rows.VH + 6),
    "swapped bands": lambda rows: rows.rename(columns={"VV": "VH", "VH": "VV"}),
    "empty band": lambda rows: rows.assign(B04=np.nan),
    "radar alone": lambda rows: rows[rows.sensor != "s2"],
}


@pytest.mark.parametrize("change", UNLIKE)
def test_parcels_unlike_the_calibrations_are_not_accepted_and_change_no_other(decided, change):
    expected = decided(ROWS, "2019-09-30")
    rows = decided(
        pd.concat([UNLIKE[change](ROWS[ROWS.id < 50]), ROWS[ROWS.id >= 50]]), "2019-09-30"
    )
    assert (expected.decision == "accept").mean() > 0.85
    assert set(rows.decision[:50]) <= {"provisional", "defer"}
    pd.testing.assert_frame_equal(rows[50:], expected[50:], atol=2e-5)


def from_june(rows, **changes):
    later = rows.date >= "2019-06-01"
    return rows.assign(**{band: rows[band].mask(later, value) for band, value in changes.items()})


SHIFTED = {
    "s2 values up to 2019-04-30": ROWS.assign(B04=ROWS.B04 * 1.15, B08=ROWS.B08 * 1.15),
    "s2 values from 2019-06-01": from_june(ROWS, B04=ROWS.B04 + 0.03, B08=ROWS.B08 + 0.03),
    "s1a values from 2019-06-01": from_june(ROWS, VV=ROWS.VV - 1.5, VH=ROWS.VH - 1.5),
    "s1a values up to 2019-04-30": ROWS.assign(VH=ROWS.VH + 2),
}


@pytest.mark.parametrize("cause", SHIFTED)
def test_a_mild_shift_of_the_whole_table_leaves_nothing_accepted(decided, cause):
    rows = decided(SHIFTED[cause], "2019-09-30")
    assert "provisional" in set(rows.decision) <= {"provisional", "defer"}
    assert any(cause in note for note in decided.report.notes)


def test_a_subset_is_decided_as_in_the_whole_table(decided):
    expected = decided(ROWS, "2019-09-30").decision
    for subset in (
        "label == 'wheat'",
        "label == 'soybean'",
        "lon < 10.2 and lat < 45.2",
        "id == 0",
    ):
        rows = decided(ROWS.query(subset), "2019-09-30")
        assert rows.decision.to_dict() == expected[rows.index].to_dict()


def test_most_parcels_plainly_off_cost_the_others_nothing(decided):
    expected = decided(ROWS, "2019-09-30")
    rows = pd.concat([UNLIKE["offset"](ROWS[ROWS.id < 100]), ROWS[ROWS.id >= 100]])
    pd.testing.assert_frame_equal(decided(rows, "2019-09-30")[100:], expected[100:], atol=2e-5)


def test_another_parcels_optical_row_changes_nothing(decided):
    radar = ROWS[ROWS.sensor != "s2"]
    alone = decided(radar, "2019-09-30")
    with_one = decided(pd.concat([radar, ROWS[:1]]), "2019-09-30")
    assert "provisional" in set(alone.decision) <= {"provisional", "defer"}
    pd.testing.assert_frame_equal(with_one.drop(ROWS.id[0]), alone.drop(ROWS.id[0]), atol=2e-5)


def test_a_table_in_plainly_other_units_is_refused(decided):
    with pytest.raises(CubeError, match="not in calibrated decibels"):
        decided(ROWS.assign(VV=ROWS.VV - 20), "2019-09-30")


def test_calls_follow_their_fields_when_ids_shift(decided, tmp_path):
    may = decided(ROWS, "2019-05-31", "may.parquet")
    later = on_the_same_fields(parcel_rows(150, seed=2)).query("id > 0").eval("id = id - 1")
    carried = decided(later, "2019-09-30", previous=tmp_path / "may.parquet")
    locked = may[1:].query("decision == 'accept'")
    assert len(carried) == 149
    assert carried.accepted_class[locked.index - 1].tolist() == locked.accepted_class.tolist()

    placeless = saved(may.drop(columns=["lon", "lat"]).reset_index(), tmp_path / "old.csv")
    with pytest.raises(CubeError, match="ids seem to belong to other fields"):
        decided(ROWS.query("id > 0").eval("id = id - 1"), "2019-09-30", previous=placeless)


@pytest.mark.parametrize("as_of", ["2019-04-30", "2019-09-30"])
def test_other_seasons_parcels_are_left_out_and_change_nothing(decided, capsys, as_of):
    unseen_yet = ROWS[(ROWS.id == 0) & (ROWS.date > "2019-05")].assign(id=999)
    this_year = pd.concat([ROWS, unseen_yet])
    others = [
        on_the_same_fields(parcel_rows(150, year=2018)).query("date < '2018-10'"),
        parcel_rows(20, year=2018).eval("id = id + 500"),
        parcel_rows(20, year=2020).eval("id = id + 600"),
    ]
    expected = decided(this_year, as_of)
    assert len(expected) == 151
    pd.testing.assert_frame_equal(
        decided(pd.concat([*others, this_year]), as_of), expected, atol=2e-5
    )
    assert "Leaving out 40 parcels" in capsys.readouterr().err


def test_a_failed_write_keeps_the_old_files(decided, trained, home, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    out = decided(ROWS, "2019-05-31", "d.gpkg")
    files = [out, *trained.iterdir()]
    before = [path.read_bytes() for path in files]
    monkeypatch.setattr(pyogrio, "write_dataframe", full_disk)
    with pytest.raises(CubeError, match="No space"):
        decided(ROWS, "2019-06-30", "d.gpkg", overwrite=True)
    monkeypatch.setattr(pd.DataFrame, "to_parquet", full_disk)
    with pytest.raises(CubeError, match="No space"):
        calibrate(trained, home / "table.parquet", risk=0.1)
    assert [path.read_bytes() for path in files] == before
    assert set(trained.iterdir()) == set(files[1:])


def test_damaged_weights_are_noticed(decided, trained):
    content = (trained / "weights.safetensors").read_bytes()
    (trained / "weights.safetensors").write_bytes(content[:-40].ljust(len(content), b"\0"))
    with pytest.raises(CubeError, match="damaged"):
        decided(ROWS, "2019-06-30")


def test_mistakes_get_a_message(decided, trained, tmp_path):
    (tmp_path / "taken.gpkg").write_text("something else")
    for arguments, cause in (
        ((ROWS, "2019-06-30", "taken.gpkg"), "--overwrite"),
        ((ROWS, "2019-06-30", "d.shp"), "End its name"),
        ((ROWS, "2022-06-30"), "no observation .* season 2022"),
        ((ROWS.drop(columns="B04"), "2019-06-30"), "lacks B04"),
    ):
        with pytest.raises(CubeError, match=cause):
            decided(*arguments)
    for name in ("table.parquet", "run/parcels.parquet"):
        with pytest.raises(CubeError, match="also an input"):
            decided(ROWS, "2019-06-30", name, overwrite=True)
    (trained / "calibrations.json").write_text("[]")
    with pytest.raises(CubeError, match="damaged"):
        decided(ROWS, "2019-06-30")
