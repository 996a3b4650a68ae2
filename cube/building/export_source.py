"""Exported files as the source of a composite, together with what earlier imports stored."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ..common.errors import CubeError
from ..common.files import fingerprint
from ..geo.rasters import open_raster
from ..geo.window import Window
from ..periods import Period
from ..sensors import NODATA, SENSORS
from ..store import schema
from ..store.records import Part, Record, inputs_key
from ..store.store import Store
from .export_files import ExportFile
from .median import median_of_stored
from .parts import PartPixels
from .writer import CubeWriter

_STRIP = 512
_LEAST_STRIP = 64


@dataclass(frozen=True)
class ExportSource:
    period: Period
    files: Sequence[ExportFile]
    gone: Sequence[ExportFile] = ()
    """Imported earlier and since removed. What they cover stays as it is stored."""
    unlisted: Sequence[str] = ()
    """Imported earlier, from nobody knows where. What is stored fills the new files' gaps."""
    old: Store | None = None

    @property
    def names(self) -> list[str]:
        listed = [_name(file, self.period) for file in (*self.files, *self.gone)]
        return [*listed, *self.unlisted]

    @property
    def hash(self) -> str:
        return fingerprint(sorted(file.hash for file in (*self.files, *self.gone)))

    def made(self, record: Record) -> bool:
        return record.hash == self.hash

    def composite(self, context: None, store: Store, part: Part) -> PartPixels:
        bands = store.manifest.bands[part.sensor]
        values = np.full((len(bands), *part.tile.shape), NODATA, np.int16)
        count = np.zeros(part.tile.shape, np.uint8)
        days = {file.day for file in self.files}
        with ExitStack() as opened:
            rasters = [opened.enter_context(open_raster(file.path)) for file in self.files]
            for strip in part.tile.strips(max(_STRIP // max(len(days), 1), _LEAST_STRIP)):
                by_day = defaultdict(list)
                for file, raster in zip(self.files, rasters, strict=True):
                    covered = strip & file.window
                    if covered.pixels:
                        layer = np.full((len(bands), *strip.shape), NODATA, np.int16)
                        layer[:, *covered.within(strip)] = file.stored_values(
                            raster, covered, bands
                        )
                        by_day[file.day].append(layer)
                if by_day:
                    # Files of one date come together first, so that a date counts once.
                    dates = [median_of_stored(layers)[0] for layers in by_day.values()]
                    median, seen = median_of_stored(dates)
                    values[:, *strip.within(part.tile)] = median
                    count[strip.within(part.tile)] = seen.max(0)
        if self.old and (self.gone or self.unlisted):
            self._keep_stored(self.old, part, values, count)
        return PartPixels(values, count, self._last_day())

    def _keep_stored(self, old: Store, part: Part, values: np.ndarray, count: np.ndarray) -> None:
        keep = count == 0 if self.unlisted else np.zeros(count.shape, bool)
        for file in self.gone:
            keep[(file.window & part.tile).within(part.tile)] = True
        layouts = schema.imagery(old.manifest, part.sensor)
        for layout, out in zip(layouts, (values, count), strict=True):
            stored = old.array(layout).read(part.tile, old.time_index(part.period))
            np.copyto(out, stored, where=keep)

    def _last_day(self) -> date | None:
        """A file that is named after its period's first day, or its month, stands for all of it."""
        days = [file.day for file in (*self.files, *self.gone)]
        if not days:
            return None
        return max(days) if max(days) > self.period.start else min(self.period.end, date.today())


def sources_of(
    writer: CubeWriter, given: Sequence[ExportFile], *, keep_stored: bool
) -> tuple[dict[Part, ExportSource], dict[str, list[dict[str, object]]]]:
    """The source of each part that these files touch or that is not built, and the lists of files.

    With `keep_stored`, files that were imported earlier stay part of their composites.
    """
    manifest = writer.store.manifest
    by_period = defaultdict(list)
    for file in given:
        by_period[file.sensor, Period.containing(file.day, manifest.period)].append(file)
    parts_by_period = defaultdict(list)
    for part in writer.parts:
        parts_by_period[part.sensor, part.period].append(part)

    sources = {}
    provenance = {}
    for (sensor, period), parts in parts_by_period.items():
        new = by_period[sensor, period]
        listed = listed_files(writer.old, sensor, period) if keep_stored else []
        earlier = [old for old in listed if not any(file.replaces(old) for file in new)]
        gone = [file for file in earlier if not file.is_unchanged_on_disk()]
        known = {file.hash for file in listed}
        _refuse_overlaps([file for file in new if file.hash not in known], gone)
        files = sorted([*new, *earlier], key=lambda file: (file.day, file.path.name, file.window))
        if files:
            described = [file.model_dump(mode="json") for file in files]
            provenance[inputs_key(sensor, period)] = described
        for part in parts:
            if _touching(new, part.tile) or not writer.holdings.sound(part):
                sources[part] = _source_of(writer, part, files, gone, keep_stored)
    return sources, provenance


def _source_of(
    writer: CubeWriter,
    part: Part,
    files: Sequence[ExportFile],
    gone: Sequence[ExportFile],
    keep_stored: bool,
) -> ExportSource:
    own = _touching(files, part.tile)
    record = writer.holdings.records.get(part) if keep_stored else None
    stored_names = set(record.scenes if record else ())
    source = ExportSource(
        part.period,
        files=[file for file in own if file not in gone],
        gone=[file for file in own if file in gone],
        unlisted=sorted(stored_names - {_name(file, part.period) for file in own}),
        old=writer.old,
    )
    had_files = any(
        (row.sensor, row.period) == (part.sensor, part.period.name) and row.scenes
        for row in writer.store.manifest.coverage
    )
    is_forgotten = had_files and not (files or record)
    if (source.gone or source.unlisted or is_forgotten) and not writer.holdings.sound(part):
        raise CubeError(
            f"{SENSORS[part.sensor].title} in {part.period} is damaged or unfinished. "
            "Import all the files of that period again."
        )
    return source


def listed_files(old: Store | None, sensor: str, period: Period) -> list[ExportFile]:
    """The files that a period was imported from. Format 1 listed none."""
    try:
        listed = old.files.get_json(inputs_key(sensor, period)) if old else None
        return TypeAdapter(list[ExportFile]).validate_python(listed)
    except ValidationError:
        return []


def _refuse_overlaps(new: Sequence[ExportFile], gone: Sequence[ExportFile]) -> None:
    for old in gone:
        overlapping = _touching(new, old.window)
        if overlapping:
            raise CubeError(
                f"{overlapping[0].path.name} covers the same place and period as {old.path}, which "
                "was imported earlier and has since been moved or changed. Their median needs "
                "both: import them together, or start afresh with --overwrite."
            )


def _touching(files: Sequence[ExportFile], window: Window) -> list[ExportFile]:
    return [file for file in files if (file.window & window).pixels]


def _name(file: ExportFile, period: Period) -> str:
    return f"{period}/{file.path.name}"
