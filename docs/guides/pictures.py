"""Makes the guides' pictures from simulated data: `python docs/guides/pictures.py FOLDER`.

FOLDER keeps the simulation and the runs, so that a second go only draws.
"""

import re
import sys
from contextlib import chdir
from io import BytesIO
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import rasterio
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image
from rasterio.plot import plotting_extent

from cropcube import cube, evaluation, training
from cropcube.cube.legend import Legend
from cropcube.cube.plotting.drawing import FALSE_COLOUR, palette, stretched
from cropcube.cube.simulation import Simulation, simulate

GUIDES = Path(__file__).resolve().parent
SCENES = Simulation(Path("simulated"))
SIDE = 384
TILE = 128
CUBE = "cube.zarr"
SURVEYED_FIELDS = 120
FALSE_DECLARATIONS = 12
LEGEND = Legend.of(["rice", "maize", "soybean", "other"])
COLOURS = dict(zip(LEGEND.names, LEGEND.colours, strict=True))


def prepare() -> None:
    """The cube with its labels, and a map from the survey alone."""
    if not SCENES.catalog.exists():
        simulate(SCENES.folder, side=SIDE, two_zones=False)
    cube.build(region=SCENES.region, year=2019, catalog=SCENES.catalog, out=CUBE)
    for name in ("truth", "primary", "coarse"):
        cube.labels(CUBE, name, SCENES.labels(name), codes=SCENES.codes(name))
    points = surveyed().to_crs(4326)
    survey = pd.DataFrame({"lon": points.geometry.x, "lat": points.geometry.y, "crop": points.crop})
    survey.to_csv("survey.csv", index=False)
    cube.labels(CUBE, "survey", "survey.csv")
    cube.split(CUBE, labels="primary")
    map_from("survey")


def fields() -> geopandas.GeoDataFrame:
    return geopandas.read_file(SCENES.fields).to_crs(cube.open(CUBE).rio.crs)


def surveyed() -> geopandas.GeoDataFrame:
    chosen = fields().sample(SURVEYED_FIELDS, random_state=0)
    return chosen.set_geometry(chosen.representative_point())


def map_from(labels: str) -> str:
    training.train(CUBE, labels=labels, out=f"{labels}-run")
    evaluation.predict(f"{labels}-run", CUBE, out=f"{labels}.tif")
    return f"{labels}.tif"


def panels(*titles: str) -> tuple[Figure, np.ndarray]:
    figure = Figure((2.7 * len(titles), 3.3), layout="constrained")
    row = figure.subplots(1, len(titles), squeeze=False)[0]
    for axes, title in zip(row, titles, strict=True):
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, fontsize=10)
    return figure, row


def extent() -> tuple[float, ...]:
    with rasterio.open("survey.tif") as raster:
        return plotting_extent(raster)


def draw_imagery(axes: Axes, month: int) -> None:
    bands = cube.open(CUBE).optical.sel(time=f"2019-{month:02}-01", band=list(FALSE_COLOUR))
    axes.imshow(stretched(bands.values, FALSE_COLOUR), extent=extent(), interpolation="nearest")


def draw_classes(axes: Axes, classes: np.ndarray, names: list[str]) -> None:
    colours = palette([COLOURS[name] for name in names])
    axes.imshow(colours[classes], extent=extent(), interpolation="nearest")


def draw_labels(axes: Axes, name: str) -> None:
    labels = cube.open(CUBE)[f"labels_{name}"]
    draw_classes(axes, labels.values, labels.classes)


def draw_map(axes: Axes, path: str) -> None:
    with rasterio.open(path) as raster:
        draw_classes(axes, raster.read(1), list(evaluation.area(path).classes))


def save(figure: Figure, name: str, *, key: bool = True) -> None:
    """With few colours, which keeps the file small."""
    figure.suptitle("Simulated data", fontsize=8, color="dimgrey")
    if key:
        handles = [Patch(color=colour, label=crop) for crop, colour in COLOURS.items()]
        figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    drawn = BytesIO()
    figure.savefig(drawn, dpi=90)
    picture = Image.open(drawn).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE)
    picture.save(GUIDES / f"{name}.png", optimize=True)


def survey_points() -> None:
    figure, (left, right) = panels(f"{SURVEYED_FIELDS} points, on August's imagery", "The map")
    draw_imagery(left, 8)
    points = surveyed()
    colours = points.crop.map(COLOURS)
    left.scatter(points.geometry.x, points.geometry.y, 22, colours, edgecolors="black")
    draw_map(right, "survey.tif")
    save(figure, "survey-points")


def downloaded_scenes() -> None:
    figure, row = panels("June", "July", "August")
    for month, axes in enumerate(row, 6):
        draw_imagery(axes, month)
    save(figure, "downloaded-scenes", key=False)


def last_years_map() -> None:
    figure, row = panels("The old map, at 30 m", "The model's map", "The true crops")
    draw_labels(row[0], "coarse")
    draw_map(row[1], map_from("coarse"))
    draw_labels(row[2], "truth")
    save(figure, "last-years-map")


def current_season() -> None:
    figure, row = panels("By the end of June", "July", "September")
    for months, axes in zip(("6", "6-7", "6-9"), row, strict=True):
        evaluation.predict("survey-run", CUBE, months=months, out=f"months-{months}.tif")
        draw_map(axes, f"months-{months}.tif")
    save(figure, "current-season")


def parcel_register() -> None:
    register = fields().query("crop != 'other'")
    false = register.sample(FALSE_DECLARATIONS, random_state=0)
    register["declared"] = register.crop
    swaps = {"rice": "maize", "maize": "soybean", "soybean": "rice"}
    register.loc[false.index, "declared"] = false.crop.map(swaps)
    register.to_file("register.gpkg")
    options = {"declared": "declared", "out": "checked.gpkg", "overwrite": True}
    evaluation.fields("survey.tif", "register.gpkg", **options)
    checked = geopandas.read_file("checked.gpkg")
    figure, (left, right) = panels("Declared crops", "The map, and fields to inspect")
    register.plot(ax=left, color=register.declared.map(COLOURS))
    draw_map(right, "survey.tif")
    checked[checked.contradicts_declared == 1].boundary.plot(ax=right, color="black")
    west, east, south, north = extent()
    for axes in (left, right):
        axes.set(xlim=(west, east), ylim=(south, north), xlabel="", ylabel="")
    save(figure, "parcel-register")


def publish_areas() -> None:
    """Of June's map, whose errors are large enough to see."""
    june = "months-6.tif"
    evaluation.sample(june, size=600, out="sample.csv", overwrite=True)
    sample = pd.read_csv("sample.csv")
    truth = cube.open(CUBE).labels_truth.load()
    places = geopandas.points_from_xy(sample.lon, sample.lat, crs=4326).to_crs(truth.rio.crs)
    found = [int(truth.sel(x=place.x, y=place.y, method="nearest")) for place in places]
    sample["reference"] = [truth.classes[number] for number in found]
    sample.to_csv("labelled.csv", index=False)
    areas = evaluation.area(june, reference="labelled.csv")
    figure = Figure((5.4, 2.8), layout="constrained")
    axes = figure.subplots()
    for name, area in areas.classes.items():
        adjusted = area.adjusted_hectares
        margins = np.abs(np.subtract(adjusted.interval, adjusted.value))[:, None]
        true_hectares = areas.mapped_hectares * float((truth == truth.classes.index(name)).mean())
        axes.barh(name, area.mapped_hectares, color=COLOURS[name])
        interval = axes.errorbar(adjusted.value, name, xerr=margins, fmt="ko", capsize=4)
        (true,) = axes.plot(true_hectares, name, "r|", markersize=22)
    axes.set_xlabel("Hectares. Bars are the mapped areas.")
    axes.invert_yaxis()
    names = ["adjusted, with its 95% interval", "true"]
    figure.legend([interval, true], names, loc="outside lower center", ncols=2, frameon=False)
    save(figure, "publish-areas", key=False)


def own_model() -> None:
    code = re.findall(r"```python\n(.*?)```", (GUIDES / "own-model.md").read_text(), re.S)
    Path("my_network.py").write_text(code[0])
    model = "my_network:PixelNetwork"
    training.train(CUBE, labels="coarse", model=model, out="own-run")
    evaluation.predict("own-run", CUBE, model=model, out="own.tif")
    figure, row = panels("The labels", "The default model", "PixelNetwork")
    draw_labels(row[0], "coarse")
    draw_map(row[1], map_from("coarse"))
    draw_map(row[2], "own.tif")
    save(figure, "own-model")


def cluster() -> None:
    """The tiles are drawn far smaller than real ones, to fit the simulation."""
    figure, (axes,) = panels("A task for each tile")
    figure.set_figwidth(4.6)
    draw_map(axes, "survey.tif")
    west, east, south, north = extent()
    edges = SIDE // TILE + 1
    axes.vlines(np.linspace(west, east, edges), south, north, color="black")
    axes.hlines(np.linspace(south, north, edges), west, east, color="black")
    save(figure, "cluster")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        prepare()
        survey_points()
        downloaded_scenes()
        last_years_map()
        current_season()
        parcel_register()
        publish_areas()
        own_model()
        cluster()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
