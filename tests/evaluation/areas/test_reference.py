"""Reference points give the right estimate, or a message that names the cause."""

import geopandas
import numpy as np
import pandas as pd
import pytest
from class_maps import write_map, write_training_labels

from cropcube import evaluation
from cropcube.cube import CubeError
from cropcube.cube.common.tables import write_table
from cropcube.evaluation.class_map import ClassMap, Provenance, pixel_centres

CROPS = ("rice", "maize", "soybean")


def relabelled(points, name, new_name, count):
    chosen = points.index[points.reference == name][:count]
    return points.assign(reference=points.reference.mask(points.index.isin(chosen), new_name))


def test_a_reference_saved_from_a_spreadsheet(land, labelled, tmp_path):
    labelled.to_csv(clean := tmp_path / "clean.csv", index=False)
    typed = labelled.assign(reference=labelled.reference.str.title() + " ").rename(
        columns=str.upper
    )
    text = typed.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (saved := tmp_path / "saved.csv").write_text(f"Survey;;;;\r\n{text};;;;\r\n", "utf-8-sig")
    assert evaluation.area(land[0], reference=saved) == evaluation.area(land[0], reference=clean)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p.replace({"reference": {"rice": None}}), "have no reference class"),
        (lambda p: p.replace({"reference": {"maize": "maze"}}), "If it means 'maize'"),
        (lambda p: p.replace({"reference": {"maize": "corn"}}), "If it means 'maize'"),
        (lambda p: relabelled(p, "maize", "corn", 1), "If it means 'maize'"),
        (lambda p: relabelled(p, "maize", "Körnermais", 100), "If it means 'maize'"),
        (lambda p: relabelled(p, "soybean", "soyabean", 1), "If it means 'soybean'"),
        (lambda p: relabelled(p, "maize", "1", 1), "reference class '1'"),
        *[
            (lambda p, doubt=doubt: relabelled(p, "maize", doubt, 2), "or one in doubt")
            for doubt in ("?", "maize?", "Not sure", "rice / maize", "不确定")
        ],
        (lambda p: p.assign(stratum_hectares=p.stratum_hectares[1:]), "no stratum_hectares"),
        (lambda p: p.assign(map_class="wheat"), "map_class that the map lacks"),
        (lambda p: p.assign(lon=p.lat, lat=p.lon), "swapped"),
        (lambda p: p.round(2), "keep six decimals"),
        (lambda p: p[p.map_class != "rice"], "fewer than two points mapped as rice"),
        (lambda p: pd.concat([p, p[:1]]), "listed twice"),
    ],
)
def test_a_reference_that_would_bias_the_estimate(land, labelled, tmp_path, spoil, message):
    spoil(labelled).to_csv(tmp_path / "points.csv", index=False)
    with pytest.raises(CubeError, match=message):
        evaluation.area(land[0], reference=tmp_path / "points.csv")


def test_a_class_that_the_map_lacks_is_accepted_and_named(land, labelled, tmp_path):
    names = ("winter rape", "winter wheat", "soybean")
    path = write_map(tmp_path / "winter.tif", land[1], names)
    points = labelled.replace(dict(zip(CROPS, names, strict=True)))
    points.loc[::10, "reference"] = "winter rye"
    relabelled(points, "winter wheat", "spring wheat", 15).to_csv(tmp_path / "a.csv")
    areas = evaluation.area(path, reference=tmp_path / "a.csv")
    assert areas.classes["winter rye"].adjusted_hectares.value == pytest.approx(90, rel=0.1)
    assert "the map lacks: winter rye, spring wheat" in str(areas)

    relabelled(labelled, "maize", "sorghum", 100).to_csv(tmp_path / "b.csv")
    with pytest.raises(CubeError, match="--extra-classes"):
        evaluation.area(land[0], reference=tmp_path / "b.csv")
    areas = evaluation.area(land[0], reference=tmp_path / "b.csv", extra_classes="Sorghum")
    assert areas.extra_classes == ("sorghum",)


@pytest.mark.parametrize(
    "edit",
    [
        lambda p: p.drop(columns="map_class"),
        lambda p: p.drop(columns="stratum_hectares"),
        lambda p: p[["lon", "lat", "reference"]],
        lambda p: p.round({"stratum_hectares": 2, "lon": 6, "lat": 6}),
        lambda p: p[["lon", "lat", "reference"]].round(6),
    ],
)
def test_a_sample_works_on_its_own_map_whatever_is_deleted(land, labelled, tmp_path, edit):
    labelled.to_csv(tmp_path / "whole.csv", index=False)
    edit(labelled).to_csv(tmp_path / "edited.csv", index=False)
    whole = evaluation.area(land[0], reference=tmp_path / "whole.csv")
    assert evaluation.area(land[0], reference=tmp_path / "edited.csv") == whole


def test_the_sample_of_another_map_is_weighted_as_drawn_or_refused(land, labelled, tmp_path):
    path, _, truth = land
    other = np.where(np.random.default_rng(1).random(truth.shape) < 0.4, 2, truth)

    def area(points, classes=other):
        points.to_csv(tmp_path / "points.csv", index=False)
        map = write_map(tmp_path / "other.tif", classes, CROPS)
        return evaluation.area(map, reference=tmp_path / "points.csv")

    labelled.to_csv(tmp_path / "own.csv", index=False)
    own = evaluation.area(path, reference=tmp_path / "own.csv").classes["rice"].adjusted_hectares
    for points in (labelled, labelled.drop(columns="map_class")):
        areas = area(points)
        assert areas.sample_of_another_map
        assert areas.classes["rice"].adjusted_hectares.value == pytest.approx(own.value)
        low, high = areas.overall_accuracy.interval
        assert low < (other == truth).mean() < high
    bare = labelled[["lon", "lat", "reference"]]
    for points in (bare, labelled.drop(columns="stratum_hectares")):
        with pytest.raises(CubeError, match="drawn from"):
            area(points)
    for classes in (other[:250], np.tile(other, 2)):
        with pytest.raises(CubeError, match="drawn from another map"):
            area(labelled, classes)


def test_bare_points_that_fit_no_design_are_refused(land, labelled, tmp_path):
    """Rounding has lost the check digits, and most points of rice were deleted."""
    points = labelled.drop(labelled.index[labelled.map_class == "rice"][23:]).round(6)
    points[["lon", "lat", "reference"]].to_csv(tmp_path / "points.csv")
    with pytest.raises(CubeError, match="add a `map_class` column"):
        evaluation.area(land[0], reference=tmp_path / "points.csv")
    points[["lon", "lat", "reference", "map_class"]].to_csv(tmp_path / "points.csv")
    assert evaluation.area(land[0], reference=tmp_path / "points.csv").points == len(points)


def test_random_points_serve_unless_they_trained_the_map(land, tmp_path):
    _, mapped, truth = land
    record = Provenance(fingerprint="a", model="", precision="", periods=["2019-06"], labels=[])
    path = write_map(tmp_path / "ours.tif", mapped, CROPS, provenance=record)
    with ClassMap.open(path) as map:
        lattice = map.lattice
    rows, columns = np.random.default_rng(0).integers(300, size=(2, 400))
    lon, lat = pixel_centres(lattice, rows, columns)
    points = pd.DataFrame(
        {"lon": lon, "lat": lat, "reference": np.take(CROPS, truth[rows, columns])}
    )
    points.to_csv(reference := tmp_path / "points.csv")

    write_training_labels(path, lattice, *np.indices((30, 300)).reshape(2, -1))
    low, high = evaluation.area(path, reference=reference).overall_accuracy.interval
    assert low < (mapped == truth).mean() < high
    write_training_labels(path, lattice, rows[:40], columns[:40])
    with pytest.raises(CubeError, match=r"40 of the points .* trained the map"):
        evaluation.area(path, reference=reference)


@pytest.mark.parametrize("suffix", ["xlsx", "gpkg", "geojson", "parquet"])
def test_a_sample_comes_back_in_every_format(land, tmp_path, suffix):
    evaluation.sample(land[0], size=30, out=(out := tmp_path / f"points.{suffix}"))
    read = {"xlsx": pd.read_excel, "parquet": pd.read_parquet}.get(suffix, geopandas.read_file)
    points = read(out)
    write_table(points.assign(reference=points.map_class).drop(columns="map_class"), out)
    areas = evaluation.area(land[0], reference=out)
    assert (areas.overall_accuracy.value, areas.sample_of_another_map) == (1, False)


def test_a_sample_keeps_text_as_text_and_labels_safe(land, tmp_path):
    odd = write_map(tmp_path / "odd.tif", land[1], ("=1+1", *CROPS[1:]))
    evaluation.sample(odd, size=30, out=(out := tmp_path / "points.csv"))
    points = pd.read_csv(out)
    assert not points.map_class.str.startswith("=").any()
    with pytest.raises(CubeError, match="--overwrite"):
        evaluation.sample(odd, size=30, out=out)
    points.assign(reference=points.map_class).to_csv(out, index=False)
    assert evaluation.area(odd, reference=out).overall_accuracy.value == 1
