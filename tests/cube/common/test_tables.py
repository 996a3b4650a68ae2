from datetime import date

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cropcube.cube.common.errors import CubeError
from cropcube.cube.common.tables import parse_date, read_table, write_table

COLUMNS = {"id": "key", "date": "date", "VV": "number", "label": "text"}


def read(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, COLUMNS, required=("id", "date"))


@pytest.mark.parametrize(
    "content",
    [
        "id,date,VV,label\n007,2019-06-03,-9.5,maïs\nNA,2019-06-30,,\n",
        "\ufeffID; Date ;vv;Label\r\n007;03.06.2019;-9,5;maïs\r\nNA;30.06.2019;NA;#N/A\r\n;;;\r\n",
        "Survey\n\nid\tdate\tVV\tlabel\tnote\n"
        "007\t6/3/19\t\u22129.5\tmaïs \tx\n\nNA\t6/30/19\t\t\t\n",
        'sep=,\nlabel,VV,date,id\nmaïs,"-9,5",3 June 2019,007\n,nan,20190630,NA',
        'id, date, VV, label\n"007", "2019-06-03T23:00:00-05:00", -95e-1, "maïs"\n'
        "NA, 2019/6/30, ,\n",
        "id,date,VV,label\r007,03/06/2019 00:00,-9.5,maïs\rNA,30/06/2019 00:00,,\r",
    ],
)
def test_csv_as_people_save_it(tmp_path, content):
    rows = read(tmp_path, content)
    assert rows["id"].tolist() == ["007", "NA"]
    assert rows["date"].dt.date.tolist() == [date(2019, 6, 3), date(2019, 6, 30)]
    assert rows.loc[0, ["VV", "label"]].tolist() == [-9.5, "maïs"]
    assert rows.loc[1, ["VV", "label"]].isna().all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,date\n1,03/06/2019\n", "day or its month first"),
        ("id,date\n1,13/06/2019\n2,06/13/2019\n", "day or its month first"),
        ("id,date\n1,2019-13-06 10:00\n", "row 2: .* not a date"),
        ("id,date\n1,June 2019\n", "not a whole date"),
        ("id,date\n1,1.56E+12\n", "rounded by a spreadsheet"),
        ("id,date\n1,43619\n", "date '43619'"),
        ('id,date,VV\n1,2019-06-03,"1,234"\n', "decimals or thousands"),
        ("id,date,VV\n1,2019-06-03,low\n", "'low' is not a number"),
        ("id,day\n1,2019-06-03\n", "lacks the column date"),
        ("id,date,DATE\n1,2019-06-03,2019-06-04\n", "two columns named date"),
        ("id,date\n1,2019-06-03,-9,5\n", "same number of cells"),
        ("id,date\n1,2019-06-03\n".encode("utf-16"), "UTF-8"),
        ("id,date\n", "no rows"),
        ("", "lacks the columns"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, content, cause):
    with pytest.raises(CubeError, match=cause):
        read(tmp_path, content)


def test_one_label_has_one_spelling(tmp_path):
    rows = read(tmp_path, "id,date,label\n1,,1200.0\n2,,mai\u0308s\n")
    assert rows["label"].tolist() == ["1200", "ma\u00efs"]


@pytest.mark.parametrize(("other", "ids"), [("2.0", ["1", "2"]), ("1.1", ["1.0", "1.1"])])
def test_ids_lose_their_point_only_if_all_are_whole(tmp_path, other, ids):
    assert read(tmp_path, f"id,date\n1.0,\n{other},\n")["id"].tolist() == ids


def test_parquet_keeps_whole_ids_and_codes(tmp_path):
    path = tmp_path / "table.parquet"
    days = pd.to_datetime(["2019-06-03", "2019-06-30"]).tz_localize("Asia/Shanghai")
    pd.DataFrame({"Label": [1101060000, None], "date": days, "id": [7, 8]}).to_parquet(path)
    rows = read_table(path, COLUMNS)
    assert rows["id"].tolist() == [7, 8]
    assert rows["label"][0] == "1101060000"
    assert rows["date"][0] == pd.Timestamp("2019-06-03")


@given(st.text("=+-@'a1", min_size=1, max_size=4))
def test_text_never_becomes_a_formula_and_reads_back(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("safe") / "out.csv"
    write_table(pd.DataFrame({"id": [text], "VV": [-1.5]}), path)
    cell, number = path.read_text().splitlines()[1].split(",")
    assert cell[0] not in "=+-@"
    assert number == "-1.5"
    assert read_table(path, COLUMNS)["id"].tolist() == [text]


def test_earth_engines_milliseconds_are_dates(tmp_path):
    rows = read(tmp_path, "id,date\n1,1559347200000\n2,1559347200000.0\n3,1.5593472E12\n")
    assert set(rows["date"].dt.date) == {date(2019, 6, 1)}
    for number in (1559347200000, 1559347200000.0):
        pd.DataFrame({"date": [number]}).to_parquet(tmp_path / "table.parquet")
        assert read_table(tmp_path / "table.parquet", COLUMNS)["date"][0].day == 1


def test_a_date_option():
    assert parse_date("30 June 2019", "--as-of") == date(2019, 6, 30)
    for text in ("06-30", ""):
        with pytest.raises(CubeError, match="--as-of"):
            parse_date(text, "--as-of")
