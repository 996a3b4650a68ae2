"""Scenes as the source of a tile-month."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..common.errors import ReadError
from ..common.files import fingerprint
from ..common.http import redacted
from ..sensors import SENSORS
from ..sources.scenes.reader import Reader
from ..sources.scenes.scene import Scene
from ..store.records import Part
from ..store.store import PROVENANCE, Store
from .composite import composite
from .plan import by_month
from .writer import Composite


@dataclass(frozen=True)
class SceneSource:
    scenes: Sequence[Scene]
    skip_unreadable: bool

    @property
    def names(self) -> list[str]:
        return [scene.id for scene in self.scenes]

    @property
    def hash(self) -> str:
        return fingerprint(sorted((s.id, s.baseline, s.offset) for s in self.scenes))

    def composite(self, context: Reader, store: Store, part: Part) -> Composite:
        sensor, scenes, skipped = SENSORS[part.sensor], list(self.scenes), []
        while True:
            try:
                values, counts = composite(
                    context, sensor, scenes, store.lattice, part.tile, store.outline
                )
                return Composite(values, counts, tuple(skipped))
            except ReadError as error:
                bad = [s for s in scenes if error.href in [a.href for a in s.assets.values()]]
                if not (bad and self.skip_unreadable):
                    raise ReadError(
                        f"{error} Run the same command again to resume, or leave such scenes out "
                        "with --skip-unreadable."
                    ) from None
                scenes.remove(bad[0])
                skipped.append(bad[0].id)


def record_scenes(store: Store, scenes: Sequence[Scene]) -> None:
    for (sensor, month), group in by_month(scenes).items():
        described = [
            {
                "id": scene.id,
                "collection": scene.collection,
                "time": scene.time.isoformat(),
                "pass": scene.pass_id,
                "offset": scene.offset,
                "offset_from": scene.offset_from,
                "assets": {band: redacted(asset.href) for band, asset in scene.assets.items()},
            }
            for scene in group
        ]
        store.put_json(f"{PROVENANCE}/scenes/{sensor}_{month}.json", described)


def with_recorded_offsets(store: Store, scenes: Sequence[Scene]) -> list[Scene]:
    """Reuse what an earlier build read from pixels, so that a rerun reads none."""
    recorded = {}
    for month in {scene.month for scene in scenes if scene.offset is None}:
        for entry in store.get_json(f"{PROVENANCE}/scenes/s2_{month}.json") or []:
            recorded[entry["id"]] = {key: entry[key] for key in ("offset", "offset_from")}
    return [replace(s, **recorded.get(s.id, {})) if s.offset is None else s for s in scenes]
