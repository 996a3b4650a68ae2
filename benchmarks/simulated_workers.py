"""Dask workers whose tiles only wait as long as real ones take, and the timing of real ones.

What they store repeats one real tile, by links. The scheduler, the workers' messages, the smaller
overviews and the joining of each COG are real.
"""

import asyncio
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from distributed import Worker

from cropcube import cube, evaluation
from cropcube.cube.building import parts, writer
from cropcube.cube.common.storage import LocalStorage
from cropcube.cube.geo import cog
from cropcube.cube.geo.cog_blocks import BLOCK, LEVELS_IN_A_TILE, TILE, EncodedTile, reduced_shape
from cropcube.cube.geo.window import Window
from cropcube.cube.simulation import Simulation
from cropcube.cube.store.records import Part, Record
from cropcube.cube.store.store import Store
from cropcube.evaluation.prediction.products import FinishedLayers
from cropcube.evaluation.prediction.tiles import TilePredictor
from cropcube.evaluation.quality import DoubtfulLand

FIRST_TILE = Window.square(0, 0, TILE)


@dataclass
class RealTiles:
    """Seconds for a pixel on one core, and what one real tile of a map was compressed to."""

    composite: dict[str, float]
    predict: float
    compress: float
    warm_up: float
    """What a worker's first predicted tile takes beyond the others."""
    encoded: list[EncodedTile]
    precision: str


@contextmanager
def _recorded(owner: Any, name: str) -> Iterator[list[tuple[float, Any, Any]]]:
    """The seconds, arguments and result of each call of a function."""
    calls = []
    function = getattr(owner, name)

    def timed(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = function(*arguments)
        calls.append((time.perf_counter() - started, arguments, result))
        return result

    with patch.object(owner, name, timed):
        yield calls


def time_real_tiles(scenes: Simulation, run: Path, pattern: Path, folder: Path) -> RealTiles:
    """Build one month of `scenes`, and predict the pattern's first tile into `folder`/real.tif."""
    import geopandas

    with _recorded(writer, "write_part") as built:
        place = {"region": scenes.region, "year": scenes.year, "catalog": scenes.catalog}
        cube.build(**place, months=7, out=folder / "month.zarr", workers=1)
    composite = {part.sensor: seconds / part.tile.pixels for seconds, (_, (part, _)), _ in built}

    grid = Store.open(pattern).grid
    first_tile = geopandas.GeoSeries([grid[FIRST_TILE.slices].extent.geom], crs=str(grid.crs))
    first_tile.to_file(folder / "mask.gpkg")
    with (
        _recorded(TilePredictor, "layers") as predicted,
        _recorded(cog, "_store_part") as stored,
        _recorded(cog, "encode_tile") as encoded,
    ):
        report = evaluation.predict(
            run, pattern, out=folder / "real.tif", mask=folder / "mask.gpkg", workers=1
        )
    (first, (_, tile), _), *later = predicted
    usual = min(seconds for seconds, _, _ in later)
    return RealTiles(
        composite=composite,
        predict=usual / tile.pixels,
        compress=stored[0][0] / FIRST_TILE.pixels,
        warm_up=max(first - usual, 0),
        encoded=[result for _, (_, tile, *_), result in encoded if tile == FIRST_TILE],
        precision=report.precision,
    )


@dataclass(frozen=True)
class WaitingSource:
    """Stands for a part's scenes."""

    names: list[str]
    seconds: float
    hash: str = "simulated"

    def made(self, record: Record) -> bool:
        return record.hash == self.hash


def linked_part(shared: tuple[Store, Store], job: tuple[Part, WaitingSource]) -> Record:
    """Links to the shards of the pattern's first tile."""
    store, pattern = shared
    part, source = job
    time.sleep(source.seconds)
    originals = part._replace(tile=pattern.tiles()[0]).shard_keys(pattern.manifest)
    shards = {}
    keys = part.shard_keys(store.manifest)
    for (original, level), key in zip(originals.items(), keys, strict=True):
        shards[key] = pattern.inventory(level)[original]
        Path(store.location, key).parent.mkdir(parents=True, exist_ok=True)
        os.link(Path(pattern.location, original), Path(store.location, key))
    pixels = part.tile.pixels
    record = Record(
        hash=source.hash,
        scenes=source.names,
        pixels=pixels,
        observed=pixels,
        last_day=part.period.start,
        shards=shards,
    )
    store.storage.put(part.record_key, record.model_dump_json().encode())
    return record


def _moved(encoded: EncodedTile, tile: Window) -> EncodedTile:
    """The blocks of the first tile, in the place of another and within its edges."""
    blocks = {}
    for place, content in encoded.blocks.items():
        side = BLOCK << place.level
        if place.row * side < tile.shape[0] and place.column * side < tile.shape[1]:
            row = place.row + tile.top // side
            blocks[place._replace(row=row, column=place.column + tile.left // side)] = content
    height, width = reduced_shape(tile.shape, LEVELS_IN_A_TILE)
    return EncodedTile(blocks, encoded.reduced[:, :height, :width])


def _simulate(real: RealTiles) -> None:
    thread = threading.local()
    encode_tile = cog.encode_tile
    put = LocalStorage.put
    stored: dict[int, Path] = {}
    no_doubt = DoubtfulLand.total([])

    def predict(predictor: TilePredictor, tile: Window) -> np.ndarray:
        time.sleep(real.predict * tile.pixels + getattr(thread, "warm_up", real.warm_up))
        thread.warm_up = 0
        return np.zeros(1, np.uint8)

    def finish(layers: FinishedLayers, tile: Window, cropland: None) -> cog.TileImages:
        time.sleep(real.compress * tile.pixels)
        return cog.TileImages(real.encoded, no_doubt)

    def encode(pixels: Any, tile: Window, *rest: Any) -> EncodedTile:
        if isinstance(pixels, EncodedTile):
            return _moved(pixels, tile)
        return encode_tile(pixels, tile, *rest)

    def put_or_link(storage: LocalStorage, key: str, *contents: bytes) -> None:
        """A tile's wait included storing its blocks, and whole tiles all have the same."""
        is_blocks = key.startswith("0_") and storage.folder.name == "blocks"
        path = storage.folder / key
        size = sum(map(len, contents))
        if is_blocks and size in stored:
            os.link(stored[size], path)
        else:
            put(storage, key, *contents)
            if is_blocks:
                stored[size] = path

    LocalStorage.put = put_or_link
    parts.write_part = linked_part
    TilePredictor.layers = predict
    FinishedLayers.__call__ = finish
    cog.encode_tile = encode


def serve(scheduler: str, machines: int, threads: int, real: RealTiles) -> None:
    """Run so many Dask workers in this process, until it is ended."""
    _simulate(real)
    options = {"nthreads": threads, "memory_limit": 0, "host": "127.0.0.1", "dashboard": False}

    async def work() -> None:
        for _ in range(machines):
            await Worker(scheduler, dashboard_address="127.0.0.1:0", **options)
        await asyncio.Event().wait()

    asyncio.run(work())
