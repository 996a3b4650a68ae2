"""Predicted tiles, in a Zarr store beside the map to be, so that a killed job resumes."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ...cube.common.errors import CubeError
from ...cube.common.lock import LOCK, writing
from ...cube.common.storage import LocalStorage
from ...cube.geo.window import Window
from ...cube.legend import NO_LABEL
from ...cube.store.schema import group
from ...cube.store.shards import Layout, ShardedArray

_DONE = "provenance/tiles"


class Scratch:
    def __init__(self, storage: LocalStorage, layout: Layout) -> None:
        self._storage, self.folder, self.tile = storage, storage.folder, layout.tile
        self._array = ShardedArray(storage, layout)

    @classmethod
    @contextmanager
    def beside(
        cls, out: Path, job: str, shape: tuple[int, int], tile: int, layers: int, overwrite: bool
    ) -> Iterator["Scratch"]:
        """Removed when the block ends well. A resumed job keeps its first tile size."""
        storage = LocalStorage(out.with_name(f"{out.name}.partial").resolve())
        if storage.folder.exists() and storage.names() and storage.get(LOCK) is None:
            raise CubeError(f"{storage.folder} is in the way. Move it, or choose another --out.")
        with writing(storage):
            saved = json.loads(storage.get("zarr.json") or "{}").get("attributes", {})
            if saved.get("job") == job:
                tile = saved["tile"]
            elif storage.names(_DONE) and not overwrite:
                raise CubeError(
                    f"{storage.folder} holds an unfinished map with other settings. Finish that "
                    "one, choose another --out, or replace it with --overwrite."
                )
            else:
                storage.delete_folder(_DONE)
                storage.delete_folder("layers")
            layout = Layout("layers", "uint8", NO_LABEL, shape, tile, times=layers)
            metadata = layout.metadata(("layer", "y", "x"), {})
            storage.put("layers/zarr.json", json.dumps(metadata).encode())
            storage.put("zarr.json", json.dumps(group({"job": job, "tile": tile})).encode())
            yield cls(storage, layout)
        shutil.rmtree(storage.folder)

    def pending(self, tiles: list[Window]) -> list[Window]:
        done = set(self._storage.names(_DONE))
        return [tile for tile in tiles if f"{tile.top}_{tile.left}" not in done]

    def write(self, tile: Window, layers: np.ndarray) -> None:
        for number, layer in enumerate(layers):
            self._array.write(tile, layer, number)
        self._storage.put(f"{_DONE}/{tile.top}_{tile.left}")

    def read(self, window: Window, layer: int) -> np.ndarray:
        return self._array.read(window, layer)
