"""Scenes as the source of a composite."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from ..common.files import fingerprint
from ..sensors import SENSORS
from ..sources.finding import read_scenes
from ..sources.scenes.reader import Reader
from ..sources.scenes.scene import Scene
from ..store.records import Part, Record
from ..store.store import Store
from .composite import composite
from .parts import PartPixels


@dataclass(frozen=True)
class SceneSource:
    scenes: Sequence[Scene]
    skip_unreadable: bool = False

    @property
    def names(self) -> list[str]:
        return [scene.id for scene in self.scenes]

    @property
    def hash(self) -> str:
        return fingerprint(sorted((scene.id, scene.identity) for scene in self.scenes))

    def made(self, record: Record) -> bool:
        if record.shards is None:  # Format 1 knew a scene only by its name.
            named = sorted((scene.id, scene.baseline, scene.offset) for scene in self.scenes)
            return record.hash == fingerprint(named)
        return record.hash == self.hash

    def composite(self, context: Reader, store: Store, part: Part) -> PartPixels:
        sensor = SENSORS[part.sensor]
        bands = store.manifest.bands[part.sensor]

        def composite_of(scenes: Sequence[Scene]) -> PartPixels:
            values, count = composite(
                context, sensor, bands, scenes, store.lattice, part.tile, store.outline
            )
            return PartPixels(values, count, max(map(_last_day, scenes), default=None))

        pixels, skipped = read_scenes(composite_of, self.scenes, self.skip_unreadable)
        pixels.skipped = tuple(skipped)
        return pixels


def _last_day(scene: Scene) -> date:
    return scene.day + timedelta(days=scene.days - 1)
