"""The steps of `cube map`, each a call of its own command."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from ... import cube, evaluation
from ...cube.building.settings import OtherSettings
from ...cube.common.console import Report, note
from ...cube.common.file_options import FileOptions
from ...cube.common.files import refuse_input
from ...cube.geo.vectors import read_register
from ...cube.labelling.labels import LabelReport
from ...cube.labelling.shapes import class_column
from ...cube.store.store import Store
from ...evaluation.areas.results import Areas
from ...evaluation.class_map import side_files
from ...evaluation.prediction.land_rule import require_land_rule
from ...evaluation.zones import Zones
from .job import MapJob, is_built_in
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
        yield from self.areas.tables()
        yield ""
        yield from self.scores.lines()
        yield f"\nThe map has data up to {self.last_day}."
        for name in ("map", "areas", "report"):
            yield f"{name.capitalize()}: {self.files[name]}"


@dataclass
class MapPipeline:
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
        """Do each step that is out of date. `config` is an input, and so is never replaced."""
        results = [*self.run_files, *self.map_files, self.areas, self.report]
        inputs = self.job.options("region", "labels", "zones", "mask", "recipe").values()
        for path in results:
            refuse_input(path, [*inputs, config])
        self.steps.check(results)
        self.check_inputs()
        self.build()
        labels = self.add_labels()
        store = Store.open(self.cube)
        require_land_rule(store.manifest.labels[labels].classes, self.job.mask, self.job.all_land)
        months = self.months_with_data(store)
        self.train(store, labels, months)
        self.predict(months)
        try:
            areas = self.measure()
            scores = self.score(store, labels, areas)
        except BaseException:
            self.name_outdated_results()
            raise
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

    def check_inputs(self) -> None:
        """A slip in a column's name or in an encoding should not cost a build either."""
        files = self.job.vector_files()
        if "labels" in files:
            options = FileOptions(**self.file_options["labels"])
            class_column(read_register(files["labels"], options), self.job.column, files["labels"])
        Zones.read(self.job.zones, self.job.zone_column, FileOptions(**self.file_options["zones"]))

    def name_outdated_results(self) -> None:
        """After a failure that follows a new map."""
        if "prediction" not in self.steps.redone:
            return
        for step, path in {"areas": self.areas, "report": self.report}.items():
            if step not in self.steps.redone and path.exists():
                note(f"{path} is out of date: it is of the earlier map.")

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
        is_product = is_built_in("labels", self.job.labels)
        name = re.sub(r"[^a-z0-9]+", "-", Path(self.job.labels).stem.lower()).strip("-")[:60]
        name = name or "labels"
        source = None if is_product else self.job.labels
        options = self.job.options("codes", "column", "background", "any_year")
        options |= self.file_options["labels"]
        store = Store.open(self.cube)
        grid = (store.manifest.crs, store.manifest.transform, store.manifest.outline_hash)
        is_ours = (self.steps.last_report("labels") or {}).get("name") == name
        overwrite: dict[str, Any] = {"overwrite": is_ours or self.overwrite}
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
        months = {period.month for period in periods if period.name in with_scenes}
        empty = sorted({period.month for period in periods} - months)
        if empty:
            note(f"Leaving out {', '.join(empty)}, for which there is no scene.")
        return sorted(months)

    def train(self, store: Store, labels: str, months: list[str]) -> None:
        """Again only if the imagery, the labels or the settings have changed."""
        from ... import training  # It loads torch.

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
        """Again only if the run, the mask or the settings have changed."""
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
        """Write the report, unless it is of this map, these zones and these labels."""

        def write_report() -> MapScores:
            from ...evaluation.reporting.trust import trust_sentences

            page = {"report": self.report, "title": self.job.title, "overwrite": True}
            scores = evaluation.evaluate(self.map, self.cube, **page, **self._by_zone())
            headline = scores.model_dump(include=set(MapScores.model_fields))
            return MapScores(trust=tuple(trust_sentences(areas, scores)), **headline)

        inputs = (self._map_and_zones(), store.manifest.labels[labels].fingerprint, self.job.title)
        return self.steps.run("report", inputs, [self.report], write_report, MapScores)

    def measure(self) -> Areas:
        """Write the areas, unless they are of this map and these zones."""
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
