"""The built-in studies, and the page that maps the papers to them."""

import re
from pathlib import Path

import pytest

from cropcube import evaluation
from cropcube.training.studies import dense, parcels
from cropcube.training.studies.dense.subject import CubeSubject
from cropcube.training.studies.engine import read_study
from cropcube.training.studies.parcels.subject import TableSubject

PAGE = (Path(__file__).parents[3] / "docs" / "studies.md").read_text()
DENSE, PARCELS = (
    sorted(path.stem for path in kind.library.glob("*.toml"))
    for kind in (CubeSubject, TableSubject)
)
SOURCES = "primary,secondary,coarse"


def files_of(name, of_parcels=False):
    kind, home = (TableSubject, parcels) if of_parcels else (CubeSubject, dense)
    _, spec = read_study(name, kind, home.command.EXHIBITS)
    tables = [table.name for table in spec.table] + ["settings", "trials"] * spec.trained
    return {"report.html", *(f"{n}.csv" for n in tables), *(f"{f.name}.png" for f in spec.figure)}


@pytest.mark.parametrize(
    ("paper", "tables", "figures"), [("MAOSTFNet", 15, 8), ("STLRNet", 8, 6), ("GCAT", 8, 12)]
)
def test_the_page_maps_every_item_to_a_file_that_its_study_writes(paper, tables, figures):
    section = PAGE.split(f"### {paper}\n")[1].split("\n#")[0]
    for kind, count in (("Table", tables), ("Figure", figures)):
        assert re.findall(rf"^\| {kind} (\d+) ", section, re.M) == [*map(str, range(1, count + 1))]
    mapped = re.findall(r"\| `cube (parcels )?study ([\w-]+)` \| (.+) \|", section)
    assert len(mapped) >= tables + figures - 3
    for of_parcels, name, files in mapped:
        assert set(re.findall("`(.+?)`", files)) <= files_of(name, of_parcels)


def test_help_names_every_study():
    for home, names in ((dense, DENSE), (parcels, PARCELS)):
        assert set(names) <= set(re.findall(r"[\w-]+", home.study.__doc__))


def test_every_row_of_every_study_has_sound_settings(
    labelled_cube, simulated_parcels, tmp_path, monkeypatch
):
    for kind in (CubeSubject, TableSubject):
        monkeypatch.setattr(kind, "seconds", lambda *arguments: 0)
    common = {"out": tmp_path, "seeds": "1", "dry_run": True}
    (example := tmp_path / "example.toml").write_text(PAGE.split("```toml")[1].split("```")[0])
    plans = [dense.study(n, labelled_cube, labels=SOURCES, **common) for n in (*DENSE, example)]
    common["replay"] = simulated_parcels.with_name("later.parquet")
    plans += [parcels.study(name, simulated_parcels, **common) for name in PARCELS]
    assert [plan.failed | plan.skipped for plan in plans] == [{}] * len(plans)
    runs = {plan.study: {run.folder for run in plan.runs} for plan in plans}
    assert runs["screening"] | runs["products"] < runs["comparison"]
    assert len(runs["ablations"] & runs["perturbations"]) == 2
    assert len(runs["stlrnet-months"] & runs["stlrnet-ablations"]) == 2


def test_tables_of_the_data_agree_with_evaluate(labelled_cube, trained_run, tmp_path):
    (path := tmp_path / "facts.toml").write_text(
        'title = "t"\ntable = [{ name = "c", measure = "composition" },'
        ' { name = "s", measure = "screening" }]'
    )
    tables = dense.study(path, labelled_cube, out=tmp_path, labels="primary").tables
    evaluation.predict(trained_run, labelled_cube, out=tmp_path / "map.tif", runtime="torch")
    found = evaluation.evaluate(tmp_path / "map.tif", labelled_cube, min_crop_cover=0.1)
    support = {name: scores.support for name, scores in found.classes.items()}
    assert (support | {"Labels": "primary"}).items() <= tables["c"][2].items()
    assert support.items() <= tables["s"][2].items()


@pytest.mark.filterwarnings("error::UserWarning")
def test_every_kind_of_figure_draws(labelled_cube, simulated_parcels, tmp_path):
    def every(home, rows, **chosen):
        figures = (
            f'[[figure]]\nname = "{kind}"\nkind = "{kind}"\nrows = ["{chosen.get(kind, "*")}"]\n'
            for kind in home.command.EXHIBITS.drawings
        )
        (path := tmp_path / "every.toml").write_text(f'title = "t"\n{rows}\n{"".join(figures)}')
        return path

    rows = """row = [
        { name = "a", train.model = "maostfnet" },
        { name = "b", train = { model = "stlrnet", distil = false } },
    ]"""
    quick = {"out": tmp_path, "budget": "tiny", "seeds": "1"}
    options = {"labels": SOURCES, "steps_per_epoch": 2, "runtime": "torch"}
    one = dense.study(every(dense, rows, embedding="b"), labelled_cube, **quick, **options)
    rows = 'row = [{ name = "a", train.model = "s2-gru" }, { name = "b", gain_over = "a" }]'
    options = {"checkpoints": "08-31", "block_km": 0.2, "epochs": 1}
    other = parcels.study(every(parcels, rows), simulated_parcels, **quick, **options)
    for home, report in ((dense, one), (parcels, other)):
        assert {f"{kind}.png" for kind in home.command.EXHIBITS.drawings} <= set(report.files)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.mark.acceptance
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", DENSE)
def test_a_dense_study_runs(name, labelled_cube, out):
    quick = {"budget": "tiny", "steps_per_epoch": 4, "runtime": "torch", "seeds": "1"}
    report = dense.study(name, labelled_cube, out=out, labels=SOURCES, **quick)
    assert (set(report.files), report.skipped) == (files_of(name), {})


@pytest.mark.acceptance
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", PARCELS)
def test_a_parcel_study_runs(name, simulated_parcels, out):
    quick = {"budget": "tiny", "epochs": 1, "seeds": "0"}
    later = simulated_parcels.with_name("later.parquet")
    report = parcels.study(name, simulated_parcels, out=out, replay=later, **quick)
    assert (set(report.files), report.skipped) == (files_of(name, True), {})


@pytest.mark.acceptance
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", sorted(set(PARCELS) - {"replay"}))
def test_a_parcel_study_runs_on_one_real_sensor(name, real_data, out):
    quick = {"budget": "tiny", "epochs": 1, "seeds": "0", "folds": "2"}
    report = parcels.study(name, real_data / "arkansas-2021.parquet", out=out / "real", **quick)
    assert set(report.files) == files_of(name, True)
