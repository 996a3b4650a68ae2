"""`cube map`"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from ... import cube, evaluation
from ...cube.building.settings import OtherSettings
from ...cube.common.console import Report
from ...cube.common.errors import CubeError
from ...cube.common.files import refuse_input
from ...cube.common.outputs import claim_folder
from ...cube.labelling.labels import LabelReport
from ...cube.labelling.presets import PRESETS
from ...cube.periods import Months
from ...cube.store.store import Store
from ...evaluation.areas.results import Areas
from ...evaluation.class_map import side_files
from ...evaluation.prediction.land_rule import require_land_rule
from .job import MapJob
from .steps import JobSteps, contents_of

_BUILD_OPTIONS = (
    *("region", "year", "months", "period", "bands", "resolution", "catalog", "sensors", "crs"),
    *("orbit", "collections", "assets", "offset", "skip_unreadable"),
)


class _Finished(Report):
    """Keeps nothing of a step's report."""


class MapScores(Report):
    """The headline of `cube evaluate`. The report has the rest."""

    oa: float | None
    kappa: float | None
    macro_f1: float | None
    trust: tuple[str, ...]
    """How far to trust the map, in plain sentences."""

    def lines(self) -> Iterator[RenderableType]:
        yield from self.trust


class MapJobReport(Report):
    files: dict[str, str]
    redone: tuple[str, ...]
    """The steps that were out of date."""
    last_day: date
    areas: Areas
    scores: MapScores

    def lines(self) -> Iterator[RenderableType]:
        if not self.redone:
            yield "Everything is up to date."
        yield from self.areas.model_copy(update={"quality": None}).lines()
        yield ""
        yield from self.scores.lines()
        yield f"\nThe map has data up to {self.last_day}."
        for name in ("map", "areas", "report"):
            yield f"{name.capitalize()}: {self.files[name]}"


def map(
    *,
    region: str | Path | Sequence[float] | None = None,
    year: int | None = None,
    labels: str | Path | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    codes: str | Mapping[Any, str] | None = None,
    column: str | None = None,
    background: bool = False,
    any_year: bool = False,
    mask: str | Path | None = None,
    all_land: bool = False,
    zones: str | Path | None = None,
    zone_column: str | None = None,
    catalog: str | Path | Sequence[str | Path] | None = None,
    months: Months | None = None,
    period: str | None = None,
    bands: str | Sequence[str] | None = None,
    resolution: float | None = None,
    sensors: str | Sequence[str] | None = None,
    crs: str | None = None,
    orbit: str | None = None,
    collections: str | Mapping[str, str] | None = None,
    assets: str | Mapping[str, str] | None = None,
    offset: int | None = None,
    skip_unreadable: bool = False,
    model: str | None = None,
    recipe: str | Path | None = None,
    seed: int | None = None,
    min_pixels: int | None = None,
    probabilities: bool = False,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    device: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> MapJobReport:
    """Make a crop map, its areas and a report. Run again, it redoes only what is out of date.

    Parameters
    ----------
    region
        A name such as jilin, W,S,E,N in degrees, or a vector file.
    year
        The year in which the season ends.
    labels
        Points, fields or a class map, as a file; or crop10m or usda-cdl.
    out
        The folder for cube.zarr, run, map.tif, areas.csv and report.html.
    config
        A TOML file with any of these options. Those on the command line win.
    codes
        The class of each label value, as 0=rice,1=maize. `9=none` drops one; `*=other` takes the
        rest.
    column
        The column of the labels that holds the class.
    background
        Label the unlabelled land `other`.
    any_year
        Use labels that are dated in another season.
    mask
        Cropland, as polygons or a raster's positive pixels. Other land is left unmapped.
    all_land
        Map every pixel, although the labels have no `other` class.
    zones
        A vector file of zones, such as counties, to report areas and scores for.
    zone_column
        The column that names the zones.
    months
        6-9 by default. 10-4 crosses the new year.
    period
        month (the default), half-month or 10d.
    bands
        all, or names such as B02,B03,B04,B08. By default, seven.
    resolution
        The size of a pixel in metres; 10 by default.
    sensors
        s2, s1 or s2,s1. By default, those that the catalog offers.
    crs
        The map's CRS. By default, the UTM zone of the region's centre.
    orbit
        Radar direction: ascending, descending, both, or auto.
    model
        As in `cube train`; compact by default.
    recipe
        As in `cube train`.
    seed
        Of training.
    min_pixels
        The minimum mapping unit: smaller patches join their largest neighbour.
    probabilities
        Also write every class's probability.
    layer
        The layer or sheet, in those of the files that have one of this name.
    where
        A filter such as "province = 'Jilin'", for those of the files that have its columns.
    overwrite
        Also replace files that were changed by hand, and a cube that has other settings.
    """
    # The job's fields are this function's parameters, which a test holds to.
    options = {name: value for name, value in locals().items() if name in MapJob.model_fields}
    job = MapJob.of(options, config)
    if "://" in job.out:
        raise CubeError("--out must be a folder on this computer, not a URL.")
    _require_files(job)
    folder = Path(job.out).expanduser()
    with claim_folder(folder, "map folder", holds_result=lambda _: True):
        return _Mapping(job, folder, overwrite).run(config)


def _require_files(job: MapJob) -> None:
    """A slip in a name should not cost a build."""
    files = job.options("labels", "zones", "mask")
    if job.labels.lower() in PRESETS:
        del files["labels"]
    for option, name in files.items():
        if not Path(name).expanduser().exists():
            raise CubeError(f"There is no file {name}. Check --{option}.")


@dataclass
class _Mapping:
    job: MapJob
    folder: Path
    overwrite: bool

    def __post_init__(self) -> None:
        self.cube = self.folder / "cube.zarr"
        self.run_folder = self.folder / "run"
        self.map = self.folder / "map.tif"
        self.areas = self.folder / "areas.csv"
        self.report = self.folder / "report.html"
        self.run_files = [self.run_folder / "card.json", self.run_folder / "weights.safetensors"]
        self.map_files = [self.map, *side_files(self.map).values()]
        self.steps = JobSteps(self.folder, self.overwrite)
        self.file_options = self.job.file_options()
        self.workers = self.job.options("workers", "scheduler")

    def run(self, config: str | Path | None) -> MapJobReport:
        results = [*self.run_files, *self.map_files, self.areas, self.report]
        inputs = self.job.options("region", "labels", "zones", "mask", "recipe").values()
        for path in results:
            refuse_input(path, [*inputs, config])
        self.steps.check(results)
        self.build()
        labels = self.add_labels()
        store = Store.open(self.cube)
        require_land_rule(store.manifest.labels[labels].classes, self.job.mask, self.job.all_land)
        months = self.months_with_data(store)
        self.train(store, labels, months)
        self.predict(months)
        areas = self.measure()
        scores = self.score(store, labels, areas)
        files = {
            "cube": self.cube,
            "run": self.run_folder,
            "map": self.map,
            "areas": self.areas,
            "report": self.report,
        }
        return MapJobReport(
            files={name: str(path) for name, path in files.items()},
            redone=tuple(self.steps.redone),
            last_day=store.last_day(store.periods(months)),
            areas=areas,
            scores=scores,
        )

    def build(self) -> None:
        """The cube knows best whether it is up to date."""
        options = self.job.options(*_BUILD_OPTIONS) | self.file_options["region"] | self.workers
        try:
            cube.build(out=self.cube, **options)
        except OtherSettings:
            if not self.overwrite:
                raise
            cube.build(out=self.cube, overwrite=True, **options)

    def add_labels(self) -> str:
        """Returns their name in the cube, which is that of their file."""
        is_product = self.job.labels.lower() in PRESETS
        name = re.sub(r"[^a-z0-9]+", "-", Path(self.job.labels).stem.lower()).strip("-")[:60]
        name = name or "labels"
        source = None if is_product else self.job.labels
        options = self.job.options("codes", "column", "background", "any_year")
        options |= self.file_options["labels"]
        store = Store.open(self.cube)
        grid = (store.manifest.crs, store.manifest.transform, store.manifest.outline_hash)
        is_ours = (self.steps.last_report("labels") or {}).get("name") == name
        overwrite = {"overwrite": is_ours or self.overwrite}
        if name not in store.manifest.labels:
            self.steps.forget("labels")
        self.steps.run(
            "labels",
            (name, contents_of(source), options, grid, store.year),
            [],
            lambda: cube.labels(self.cube, name, source, **options | overwrite | self.workers),
            LabelReport,
        )
        return name

    def months_with_data(self, store: Store) -> list[str]:
        """In season, the months that are still to come are left out."""
        periods = store.periods(self.job.months)
        with_scenes = {row.period for row in store.manifest.coverage if row.scenes}
        return sorted({period.month for period in periods if period.name in with_scenes})

    def train(self, store: Store, labels: str, months: list[str]) -> None:
        from ... import training

        options = self.job.options("model", "seed")
        data = (store.revision(store.periods(months)), store.manifest.labels[labels].fingerprint)
        self.steps.run(
            "training",
            (data, options, contents_of(self.job.recipe)),
            self.run_files,
            lambda: training.train(
                self.cube,
                out=self.run_folder,
                labels=labels,
                months=months,
                overwrite=True,
                **options | self.job.options("recipe", "device") | self.workers,
            ),
            _Finished,
        )

    def predict(self, months: list[str]) -> None:
        options = self.job.options("all_land", "min_pixels", "probabilities")
        options |= self.file_options["mask"]
        own_model = self.job.model if ":" in (self.job.model or "") else None
        self.steps.run(
            "prediction",
            (self.steps.result("training"), options, contents_of(self.job.mask)),
            self.map_files,
            lambda: evaluation.predict(
                self.run_folder,
                self.cube,
                out=self.map,
                months=months,
                model=own_model,
                overwrite=True,
                **options | self.job.options("mask", "device") | self.workers,
            ),
            _Finished,
        )

    def score(self, store: Store, labels: str, areas: Areas) -> MapScores:
        def write_report() -> MapScores:
            from ...evaluation.reporting.trust import trust_sentences

            scores = evaluation.evaluate(
                self.map, self.cube, report=self.report, overwrite=True, **self._by_zone()
            )
            headline = scores.model_dump(include=set(MapScores.model_fields))
            return MapScores(trust=tuple(trust_sentences(areas, scores)), **headline)

        inputs = (self._map_and_zones(), store.manifest.labels[labels].fingerprint)
        return self.steps.run("report", inputs, [self.report], write_report, MapScores)

    def measure(self) -> Areas:
        return self.steps.run(
            "areas",
            self._map_and_zones(),
            [self.areas],
            lambda: evaluation.area(self.map, out=self.areas, overwrite=True, **self._by_zone()),
            Areas,
        )

    def _by_zone(self) -> dict[str, Any]:
        zones = {"zones": self.job.zones, "column": self.job.zone_column}
        return zones | self.file_options["zones"] | self.workers

    def _map_and_zones(self) -> object:
        zones = (contents_of(self.job.zones), self.job.zone_column, self.file_options["zones"])
        return self.steps.result("prediction"), zones
