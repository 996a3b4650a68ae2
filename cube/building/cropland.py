"""`--mask`: cutting a region down to the chunks that hold cropland."""

import shapely
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from ..common.runner import Runner
from ..geo.grid import box, tiles_touching
from ..geo.window import Window
from ..labelling.mask import CroplandMask
from ..labelling.rasters import RasterLabels
from ..store.manifest import CHUNK

_TILE = 2048


def outline_of_cropland(outline: BaseGeometry, mask: CroplandMask, runner: Runner) -> BaseGeometry:
    """The part of an outline, in pixels, that lies in chunks with any cropland.

    Whole chunks are kept, so that a field keeps the surroundings that a network looks at.
    """
    tiles = tiles_touching(outline, mask.grid.shape.yx, _TILE)
    with Runner(local=True) as this_computer:
        # A cluster's workers may not have the file.
        is_local_file = isinstance(mask.source, RasterLabels) and mask.source.is_local
        readers = this_computer if is_local_file and not runner.is_local else runner
        found = readers.map(
            _chunks_with_cropland,
            None,
            tiles,
            title="Reading the mask",
            load=lambda tile: (tile, mask.near(tile)),
        )
        chunks = sorted(chunk for _, own in found for chunk in own)
    cropland = shapely.union_all([box(chunk) for chunk in chunks]).simplify(0)
    pieces = shapely.get_parts(outline.intersection(cropland))
    pieces = pieces[shapely.area(pieces) > 0]
    if not len(pieces):
        raise CubeError("--mask has no cropland in the region. Check its place and its CRS.")
    return shapely.union_all(pieces)


def _chunks_with_cropland(_: None, job: tuple[Window, CroplandMask]) -> list[Window]:
    tile, mask = job
    is_cropland = mask.read(tile)
    return [chunk for chunk in tile.tiles(CHUNK) if is_cropland[chunk.within(tile)].any()]
