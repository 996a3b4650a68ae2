import json
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from archive import write_raster
from processes import dask_cluster, running, wait_until

from cropcube import cube, evaluation, models, training
from cropcube.cube.geo.window import Window
from cropcube.cube.sensors import NODATA
from cropcube.cube.store.store import Store
from cropcube.evaluation.class_map import ClassMap
from cropcube.models.dense.layout import InputLayout
from cropcube.training.studies.dense import cost, study
from cropcube.training.studies.dense.perturbations import write_perturbed
from cropcube.training.studies.dense.subject import CubeSubject
from cropcube.training.studies.dense.worker import CubeWorker
from cropcube.training.studies.trials import TrialResult

QUICK = {"labels": "primary", "budget": "tiny", "steps_per_epoch": 12, "runtime": "torch"}
FLAGS = [word for key, value in QUICK.items() for word in (f"--{key.replace('_', '-')}", value)]
TWO_ROWS = """
title = "<b>Two</b> networks"
[[row]]
name = "{model}"
each.model = { "=U-Net" = "unet", "$Temp_CNN$" = "tempcnn" }
train.model = "{model}"
[[table]]
name = "scores"
columns = ["oa", "macro_f1", "boundary_f1", "parameters"]
[[figure]]
name = "scores"
"""
NO_FIGURE = TWO_ROWS.partition("[[figure]]")[0]
ROW = 'title = "t"\n[[row]]\nname = "a"\n'
TABLE = ROW + '[[table]]\nname = "t"\n'


def written(folder, text, name="mine"):
    (path := folder / f"{name}.toml").write_text(text)
    return path


def weights(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("runs/*/weights.safetensors")}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.fixture(scope="module")
def done(labelled_cube, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return out, study(written(out, TWO_ROWS), labelled_cube, out=out, seeds="1,2", **QUICK)


@pytest.fixture
def copy(done, tmp_path):
    return shutil.copytree(done[0], tmp_path / "copy")


def test_numbers_equal_those_of_train_and_evaluate(done, labelled_cube, tmp_path):
    out, report = done
    recipe = written(tmp_path, "learning_rate = 1e-2\noptions = { width = 8, dropout = 0.0 }")
    sizes = {"patch": 32, "batch_size": 8, "epochs": 1, "steps_per_epoch": 12}
    for model in ("unet", "tempcnn"):
        options = {"labels": "primary", "model": model, "recipe": recipe, "seed": 2} | sizes
        training.train(labelled_cube, out=tmp_path / model, **options)
        path = tmp_path / f"{model}.tif"
        evaluation.predict(tmp_path / model, labelled_cube, out=path, runtime="torch")
    direct = evaluation.evaluate(path, labelled_cube, baseline=tmp_path / "unet.tif")

    runs = {"runs": out / "runs", "out": tmp_path / "one"}
    alone = study(out / "mine.toml", labelled_cube, seeds=2, **runs, **QUICK)
    line, paired = alone.tables["scores"][1], direct.baseline["macro_f1"]
    assert (alone.trained, alone.reused) == (0, 2)
    assert [line[key] for key in ("oa", "macro_f1", "boundary_f1")] == [
        *(direct.oa, direct.macro_f1, direct.boundary_f1)
    ]
    assert [line[f"macro_f1_difference{end}"] for end in ("", "_low", "_high")] == pytest.approx(
        [paired.difference, *paired.interval]
    )
    seeds = pd.read_csv(out / "mine" / "trials.csv").macro_f1[2:]
    both = report.tables["scores"][1]
    assert (both["macro_f1"], both["macro_f1_sd"]) == pytest.approx((seeds.mean(), seeds.std()))
    assert both["macro_f1_sd"] > 0


def test_the_listed_commands_give_the_listed_number(done, run, tmp_path):
    trial = pd.read_csv(done[0] / "mine" / "trials.csv").iloc[0]
    elsewhere = re.sub(f"{re.escape(trial.run)}(?!.toml)", str(tmp_path / "run"), trial.commands)
    for line in elsewhere.split(" && "):
        code, output, _ = run(*shlex.split(line)[1:], "--json")
        assert code == 0
    assert json.loads(output)["macro_f1"] == pytest.approx(trial.macro_f1, abs=1e-12)


def test_the_report_stands_alone_and_names_stay_text(done):
    folder = done[0] / "mine"
    page = (folder / "report.html").read_text()
    assert "&lt;b&gt;Two" in page
    assert "The budget was tiny" in page
    assert "OA is overall accuracy" in page and "MCAC" not in page
    assert all(source.startswith("data:") for source in re.findall('(?:src|href)="(.{5})', page))
    assert page.count("<img") == len(list(folder.glob("*.png"))) == 1
    assert pd.read_csv(folder / "scores.csv").row[0] == "'=U-Net"


def test_another_study_reuses_a_run_however_it_is_spelled(copy, labelled_cube):
    text = 'title = "t"\n[[row]]\nname = "u"\ntrain = { model = "UNet", months = "jun-sep" }'
    before = weights(copy)
    report = study(written(copy, text, "other"), labelled_cube, out=copy, seeds="2", **QUICK)
    assert (report.trained, report.reused, weights(copy)) == (0, 1, before)


def test_a_study_that_trains_nothing_ignores_seeds_and_the_scores_of_others(copy, labelled_cube):
    text = TWO_ROWS.partition("[[table]]")[0].replace("[[row]]", "trained = false\n[[row]]")
    path = written(copy, text + '[[table]]\nname = "cost"\ncolumns = ["parameters"]', "cost")
    for seeds in ("1,2", "7"):
        lines = study(path, labelled_cube, out=copy, seeds=seeds, **QUICK).tables["cost"]
        assert [(line["reference"], line["repeats"]) for line in lines] == [("", 0)] * 2


def test_an_interrupted_study_resumes(done, labelled_cube, tmp_path, monkeypatch, run):
    calls, train = [], CubeWorker.train

    def interrupting(worker, each):
        calls.append(each.folder.name)
        if len(calls) == 2:
            raise KeyboardInterrupt
        train(worker, each)

    monkeypatch.setattr(CubeWorker, "train", interrupting)
    path = written(tmp_path, NO_FIGURE)
    command = "study", path, labelled_cube, "--out", tmp_path, "--seeds", 1, *FLAGS
    assert run(*command)[0] == 130
    assert run(*command)[0] == 0
    assert calls[0] != calls[1] == calls[2] == calls[-1]
    resumed, whole = (pd.read_csv(out / "mine" / "trials.csv") for out in (tmp_path, done[0]))
    assert resumed.macro_f1.tolist() == whole.macro_f1[whole.seed == 1].tolist()


def test_failures_are_reported_and_stop_nothing_else(copy, labelled_cube, run):
    bad = """title = "t"
    row = [
        { name = "typo", train.model = "unte" },
        { name = "diverges", train = { model = "unet", learning_rate = 1e30 } },
        { name = "its student", train.model = "tempcnn", teacher = "diverges" },
        { name = "winter", train.months = [1] },
        { name = "good", train.model = "unet" },
    ]"""
    path = written(copy, bad, "bad")
    code, _, error = run("study", path, labelled_cube, "--out", copy, "--seeds", 1, *FLAGS)
    page = (copy / "bad" / "report.html").read_text()
    assert code == 1
    assert "Traceback" not in error
    for words in ("Did you mean", "diverged", "needs a run that failed", "needs the months 1,"):
        assert words in error
        assert words in page
    assert pd.read_csv(copy / "bad" / "scores.csv").row.tolist() == ["good"]


def test_other_settings_replace_a_report_only_on_request(copy, labelled_cube, run):
    command = "study", copy / "mine.toml", labelled_cube, "--out", copy, "--seeds", 1, *FLAGS
    before, page = weights(copy), (copy / "mine" / "report.html").read_bytes()
    code, _, error = run(*command)
    assert (code, (copy / "mine" / "report.html").read_bytes()) == (1, page)
    assert "seeds" in error
    written(copy, NO_FIGURE)
    assert run(*command, "--overwrite")[0] == 0
    assert weights(copy) == before
    assert not (copy / "mine" / "scores.png").exists()
    assert run(*command[:6], "1,2", *FLAGS)[0] == 0


def test_a_failed_overwrite_keeps_the_earlier_report(copy, labelled_cube):
    before = contents(copy / "mine")
    written(copy, TWO_ROWS + '[[row]]\nname = "typo"\ntrain.model = "unte"')
    with pytest.raises(cube.CubeError, match="still the earlier report"):
        study(copy / "mine.toml", labelled_cube, out=copy, seeds=1, overwrite=True, **QUICK)
    assert contents(copy / "mine") == before


def test_a_moved_project_reuses_its_runs_and_damaged_scores_are_made_again(
    done, copy, labelled_cube, tmp_path
):
    moved = shutil.copytree(labelled_cube, tmp_path / "moved.zarr")
    damaged = next(copy.glob("runs/*/scores/*.npz"))
    damaged.write_bytes(damaged.read_bytes()[:200])
    (copy / "mine" / "notes.txt").write_text("mine")
    report = study(copy / "mine.toml", moved, out=copy, seeds="1,2", **QUICK)
    assert (report.trained, report.reused, report.tables) == (0, 4, done[1].tables)
    assert (copy / "mine" / "notes.txt").read_text() == "mine"


def test_other_pixels_get_other_runs_and_stop_a_study_under_way(archive, tmp_path, monkeypatch):
    classes = np.random.default_rng(0).integers(1, 3, (archive.side,) * 2, np.uint8)
    labels = write_raster(tmp_path / "labels.tif", classes)

    def rebuilt(value):
        archive.items.clear()
        archive.optical("07-02", value, id="scene")
        path = archive.build(overwrite=True)
        cube.labels(path, "primary", labels, codes="1=rice,2=other", overwrite=True)
        cube.split(path)
        return path

    spec = written(tmp_path, ROW + 'train.model = "unet"')
    monkeypatch.setattr(CubeSubject, "seconds", lambda *arguments: 0)
    plans = [study(spec, rebuilt(n), out=tmp_path, dry_run=True, **QUICK) for n in (500, 600, 500)]
    assert plans[0].runs == plans[2].runs != plans[1].runs

    monkeypatch.setattr(CubeSubject, "prepare", lambda *arguments: rebuilt(600))
    with pytest.raises(cube.CubeError, match="changed while the study ran"):
        study(spec, archive.folder / "cube.zarr", out=tmp_path, seeds=1, **QUICK)
    assert not weights(tmp_path) and not (tmp_path / "mine" / "report.html").exists()


def test_a_report_of_format_1_stays_until_it_is_replaced_on_request(copy, labelled_cube):
    record = json.loads((copy / "mine" / "study.json").read_text())
    del record["format_version"]
    (copy / "mine" / "study.json").write_text(json.dumps(record))
    before, runs = contents(copy / "mine"), weights(copy)
    options = {"out": copy, "seeds": "1,2"} | QUICK
    with pytest.raises(cube.CubeError, match="version of cropcube"):
        study(copy / "mine.toml", labelled_cube, **options)
    assert contents(copy / "mine") == before
    study(copy / "mine.toml", labelled_cube, overwrite=True, **options)
    assert (contents(copy / "mine").keys(), weights(copy)) == (before.keys(), runs)


@pytest.mark.parametrize("record", ['{"study": "ab', '{"author": "me"}', "[]"])
def test_a_folder_without_a_sound_record_is_left_alone(copy, labelled_cube, record):
    (copy / "mine" / "study.json").write_text(record)
    before = contents(copy / "mine")
    with pytest.raises(cube.CubeError, match="not a study"):
        study(copy / "mine.toml", labelled_cube, out=copy, overwrite=True, **QUICK)
    assert contents(copy / "mine") == before


def test_a_dry_run_lists_what_is_left_and_writes_nothing(copy, labelled_cube, run):
    before = sorted(copy.rglob("*"))
    options = "--out", copy, "--seeds", "1,2,3", "--dry-run", "--json"
    plan = json.loads(run("study", copy / "mine.toml", labelled_cube, *options, *FLAGS)[1])
    assert [each["finished"] for each in plan["runs"]] == [True] * 4 + [False] * 2
    assert [each["seconds"] > 0 for each in plan["runs"]] == [False] * 4 + [True] * 2
    assert sorted(copy.rglob("*")) == before


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (None, (), "Did you mean 'comparison'"),
        (TWO_ROWS, ("--seeds", "1-3"), "Cannot read --seeds"),
        (TWO_ROWS, ("--device", "tpu"), "Unknown device 'tpu'"),
        (TWO_ROWS, ("--budget", "smal"), "Did you mean 'small'"),
        (TWO_ROWS.replace('"oa"', '"accuracy"'), (), "Unknown column 'accuracy'"),
        (TWO_ROWS.replace('"scores"', '"../scores"'), (), "table.0.name"),
        (TWO_ROWS + 'rows = ["UNet"]', (), "Unknown row in 'scores'"),
        (TWO_ROWS.replace("[[row]]", "[[rows]]"), (), "rows: no such key"),
        ('title = "t"\n[[row]]\nname = "a"\nteacher = "a"', (), "no row above it"),
        ('title = "t"', (), "has no rows"),
        ('title = "t"\n[row]\nname = "a"', (), "write [[row]] in place of [row]"),
        ('title = "t"\n[row]\nname = "a"\n[row]', (), "write [[row]] in place of [row]"),
        (ROW + "train.widht = 8", (), "The row 'a' cannot run. Bad settings in the row's `train`"),
        (ROW + "train.seed = 7", (), "The row 'a' sets `train.seed`"),
        ("train.seed = 7\n" + ROW, (), "The study sets `train.seed`"),
        (ROW + 'each.n = [1, 2]\ntrain.epochs = "{n}"', (), 'name = "a {n}"'),
        (ROW + 'each.n = [7, 8]\nscore.months = "{n}"', (), 'name = "a {n}"'),
        (TWO_ROWS.replace('train.model = "{model}"', ""), (), "would all be one run"),
        (ROW + "score.months = [5]", (), "The cube lacks month 5"),
        (ROW + 'train.model = "utae"\nscore.months = 7', (), "train.random_months = true"),
        (TABLE + 'by = "class"', (), "'oa' with by = \"class\". Either remove `by`"),
        (TABLE + 'by = "class"\ncolumns = ["parameters"]', (), "from: precision, recall, f1"),
        (TABLE + 'columns = ["f1"]', ("--dry-run",), 'Either set by = "class"'),
        (TABLE + 'by = "fold"', (), "Unknown slice"),
        (TABLE + 'compare = ["kappa"]', (), "Add it to `columns`"),
        (TWO_ROWS + 'x = "iou"', (), "The figure 'scores' cannot show 'iou'"),
        ("trained = false\n" + ROW, (), "Remove `trained = false`"),
        ("title = ", (), "not valid"),
    ],
)
def test_bad_input_names_its_cause(labelled_cube, tmp_path, run, text, options, words):
    name = written(tmp_path, text) if text else "comparsion"
    out = tmp_path / "out"
    code, _, error = run(
        "study", name, labelled_cube, "--out", out, "--labels", "primary", *options
    )
    assert (code, out.exists()) == (1, False)
    assert words in error


def test_a_study_of_other_data_names_its_command(run):
    assert "`cube parcels study earliness TABLE`" in run("study", "earliness", "x", "--out=o")[2]
    assert "`cube study cost CUBE`" in run("parcels", "study", "cost", "x", "--out=o")[2]


def test_a_slice_has_the_columns_that_it_is_said_to_have(done):
    slices = TrialResult.load(next(done[0].glob("runs/*/scores/*.npz"))).slices
    absent = {"": {*cost.COLUMNS, "conflict_oa", "conflict_macro_f1"}, "class": set()}
    for by, expected in absent.items():
        assert (
            set(CubeSubject.slices[by]) - next(iter(slices[by].values())).values.keys() == expected
        )


def test_counts_of_other_months_are_refused_by_the_standardiser(trained_run, labelled_cube):
    run, patch = (
        models.load(trained_run),
        cube.patches(labelled_cube, labels="primary", months=7)[0],
    )
    counts = [torch.from_numpy(patch[name])[None] for name in ("optical", "sar")]
    assert run.standardise(*counts, [7]).shape[:3] == (1, 1, 16)
    with pytest.raises(cube.CubeError, match=r"months=run\.card\.months"):
        run.standardise(*counts)
    with pytest.raises(cube.CubeError, match="among the run's"):
        run.standardise(*counts, [5])


def test_costs_equal_the_published_ones():
    student, cpu = cost.NetworkSpec("stlrnet", InputLayout.of(), {}, 4), torch.device("cpu")
    found = cost.profile(student, None, ["parameters", "gflops"], cpu)
    assert found == {"parameters": 443_141, "gflops": pytest.approx(11.309285376)}
    memory = cost.profile(student, 32, ["inference_mb", "training_mb"], cpu)
    assert 4 * 0.443 < memory["inference_mb"] < 16 * 0.443 < memory["training_mb"]


@pytest.mark.parametrize("kind", ["remove-month", "mask-sar", "fix-gate", "permute-months"])
def test_a_perturbed_map_is_the_network_on_perturbed_input(
    kind, trained_run, labelled_cube, tmp_path
):
    plain, path = tmp_path / "plain.tif", tmp_path / "changed.tif"
    evaluation.predict(trained_run, labelled_cube, out=plain, runtime="torch")
    store, run = Store.open(labelled_cube), models.load(trained_run)
    write_perturbed(models.load(trained_run), store, kind, 8, plain, path)
    whole = Window.whole(store.manifest.shape)
    optical, sar = (
        torch.from_numpy(each)[None] for each in store.read_bands(whole, store.periods())
    )
    orders = [[0, 1, 2, 3]]
    if kind == "mask-sar":
        sar.fill_(NODATA)
    elif kind == "fix-gate":
        run.network.fusion.forward = lambda optical, sar: ((optical + sar) / 2, None)
    elif kind == "permute-months":
        orders = [
            [1, 2, 3, 0],
            [1, 3, 0, 2],
            [2, 0, 3, 1],
            [2, 3, 1, 0],
            [3, 0, 1, 2],
            [3, 2, 0, 1],
        ]
    visible = [True, True, kind != "remove-month", True]
    with ClassMap.open(path) as changed, ClassMap.open(plain) as before, torch.no_grad():
        found = changed.read(whole)
        assert (found != before.read(whole)).any()
        inputs = (run.standardise(optical[:, order], sar[:, order]) for order in orders)
        expected = (run.network(each, visible=visible).argmax(1).numpy() for each in inputs)
        assert any(np.mean(found == each) > 0.9999 for each in expected)


@pytest.mark.acceptance
def test_a_killed_study_resumes_on_local_workers(done, labelled_cube, tmp_path):
    command = "study", done[0] / "mine.toml", labelled_cube, "--out", tmp_path, "--seeds", "1,2"
    with running("cube", *command, *FLAGS):
        wait_until(lambda: len(list(tmp_path.glob("runs/*/card.json"))) >= 2)
    finished = {p: t for p, t in weights(tmp_path).items() if p.with_name("card.json").exists()}
    with running("cube", *command, *FLAGS, "--workers", 2) as process:
        assert process.wait() == 0
    assert len(finished) < 4
    assert finished.items() < weights(tmp_path).items()
    assert (tmp_path / "mine/scores.csv").read_text() == (done[0] / "mine/scores.csv").read_text()


@pytest.mark.acceptance
def test_a_scheduler_gives_the_same_table(done, labelled_cube, tmp_path):
    with dask_cluster(tmp_path) as (address, _):
        options = {"out": tmp_path / "out", "seeds": "1,2", "scheduler": address}
        report = study(done[0] / "mine.toml", labelled_cube, **options, **QUICK)
    assert (report.trained, report.tables) == (4, done[1].tables)
