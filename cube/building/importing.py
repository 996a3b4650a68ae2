"""`cube import`: a cube from composites made elsewhere."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from ..common.command_line import command_line
from ..common.console import note
from ..common.errors import CubeError
from ..common.runner import Runner
from ..geo.grid import box, checked
from ..geo.rasters import open_raster, place_of
from ..geo.warp import Lattice
from ..geo.window import Window
from ..periods import Period, PeriodLength, parse_period_length, require_one_season
from ..sensors import SENSORS
from ..store.info import CubeInfo, info
from ..store.manifest import Manifest
from ..store.store import Store, claim_cube
from .export_files import ExportFile, judge, with_offsets
from .export_names import band_numbers, named_day, period_length_of
from .export_source import listed_files, sources_of
from .settings import IMPORTED, OtherSettings, tile_side
from .writer import CubeWriter

_ALIGNMENT_PIXELS = 0.01
_MOST_FILES_SPELLED = 8


class _Header(NamedTuple):
    path: Path
    lattice: Lattice
    window: Window
    descriptions: Sequence[str | None]


def import_files(
    *files: str | Path,
    out: str | Path,
    year: int | None = None,
    period: str | None = None,
    offset: int | None = None,
    sar_convention: Literal["sigma0", "gamma0"] = "sigma0",
    repair: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> CubeInfo:
    """Make a cube from GeoTIFF exports, such as Earth Engine's, or add them to one.

    Parameters
    ----------
    files
        The files, or folders of them. Each names its month or date, as in jilin_2019_06.tif.
    out
        A path, or a URL in an object store.
    year
        The year, where the names give only the month.
    period
        month, half-month or 10d. By default, what the files' dates suggest.
    sar_convention
        Earth Engine's S1_GRD is sigma0.
    repair
        Read every stored chunk, and make damaged composites again.
    overwrite
        Replace the cube at --out, with its labels and splits.
    """
    options = {"out": out, "year": year, "period": period, "offset": offset}
    command = command_line(
        "import",
        *(files if len(files) <= _MOST_FILES_SPELLED else ["FILES"]),
        options=options | {"sar_convention": sar_convention},
        defaults_of=import_files,
    )
    if offset is not None and not 0 <= offset <= 10_000:
        raise CubeError("--offset is what was added to reflectance x 10,000: 0 or 1000.")
    runner = Runner(workers, scheduler)
    headers = [_header(path) for path in _paths(files)]
    with claim_cube(out, inputs=[header.path for header in headers]) as claim, runner:
        runner.connect()
        old = None if overwrite else Store.find(claim.target)
        grid, windows = _placed(headers, old)
        exports = _exports(headers, windows, year)
        length = _period_length(period, exports, old)
        periods = sorted({Period.containing(file.day, length) for file in exports})
        require_one_season(periods)
        bands = _bands(exports, old)
        wanted = Manifest(
            crs=headers[0].lattice.crs,
            transform=grid.transform[:6],
            shape=grid.shape.yx,
            tile=old.manifest.tile if old else tile_side(grid.shape.yx, None),
            period=length,
            periods=tuple(each.name for each in periods),
            bands=bands,
            sar_convention=_sar_convention(sar_convention, exports, old),
            settings={"catalog": IMPORTED},
            resume=command,
        )
        outline = box(Window.whole(wanted.shape))
        writer = CubeWriter(claim.target, wanted, outline, overwrite=overwrite, repair=repair)

        judged = runner.map(judge, None, exports, title="Checking units")
        earlier = []
        for sensor, each in product(bands, periods):
            earlier += listed_files(old, sensor, each)
        exports = with_offsets([judgement for _, judgement in judged], offset, earlier)
        _note_offsets(exports)
        sources, provenance = sources_of(writer, exports, keep_stored=not overwrite)
        writer.write(claim, sources, provenance, None, runner)
    return info(out)


def _paths(files: tuple[str | Path, ...]) -> list[Path]:
    paths = set()
    for file in files:
        path = Path(file).expanduser().resolve()
        if not path.exists():
            raise CubeError(f"There is no file {file}.")
        if not path.is_dir():
            paths.add(path)
        for each in path.rglob("*"):
            # macOS leaves a hidden twin beside each file on other disks.
            if each.suffix.lower() in (".tif", ".tiff") and not each.name.startswith("._"):
                paths.add(each)
    if not paths:
        raise CubeError("Give the GeoTIFF files to import, or a folder that holds them.")
    return sorted(paths)


def _header(path: Path) -> _Header:
    with open_raster(path) as raster:
        return _Header(path, *place_of(raster), raster.descriptions)


def _placed(headers: list[_Header], old: Store | None) -> tuple[GeoBox, list[Window]]:
    """The cube's grid, and where each file lies in it, by its geotransform."""
    first = headers[0]
    transform = first.lattice.transform
    if transform.b or transform.d or transform.a < 0 or transform.e > 0:
        raise CubeError(f"{first.path} is rotated or upside down. Export it north up.")
    windows = []
    for header in headers:
        window = _window_on(old.lattice if old else first.lattice, header)
        if old and (window is None or window & Window.whole(old.manifest.shape) != window):
            raise OtherSettings.of(old.location, f"another grid or region than {header.path.name}")
        if window is None:
            raise CubeError(
                f"{header.path} and {first.path} are on different grids. Export every period with "
                "the same crs and scale."
            )
        windows.append(window)
    if old:
        return old.grid, windows
    extent = Window.around(windows)
    transform = transform @ Affine.translation(extent.left, extent.top)
    grid = checked(GeoBox(extent.shape, transform, first.lattice.crs))
    return grid, [window.shifted(-extent.top, -extent.left) for window in windows]


def _window_on(lattice: Lattice, header: _Header) -> Window | None:
    """None if the file's pixels are not the lattice's."""
    relative = ~lattice.transform @ header.lattice.transform
    left, top = relative @ (header.window.left, header.window.top)
    right, bottom = relative @ (header.window.right, header.window.bottom)
    window = Window(round(top), round(left), round(bottom), round(right))
    is_aligned = np.allclose(window, (top, left, bottom, right), rtol=0, atol=_ALIGNMENT_PIXELS)
    if header.lattice.crs == lattice.crs and is_aligned and window.shape == header.window.shape:
        return window
    return None


def _exports(headers: list[_Header], windows: list[Window], year: int | None) -> list[ExportFile]:
    """One for each sensor in each file."""
    exports = []
    left_out: dict[str, None] = {}
    for header, window in zip(headers, windows, strict=True):
        numbers, others = band_numbers(header.descriptions, header.path)
        left_out |= dict.fromkeys(others)
        day, names_day = named_day(header.path, year)
        status = header.path.stat()
        for name, sensor in SENSORS.items():
            bands = {band: numbers[band] for band in sensor.all_bands if band in numbers}
            if bands:
                export = ExportFile(
                    path=header.path,
                    sensor=name,
                    day=day,
                    names_day=names_day,
                    window=window,
                    bands=bands,
                    size=status.st_size,
                    modified=status.st_mtime_ns,
                )
                exports.append(export)
    if left_out:
        note(f"A cube has no place for these bands, so they are left out: {', '.join(left_out)}.")
    return exports


def _period_length(asked: str | None, exports: list[ExportFile], old: Store | None) -> PeriodLength:
    monthly = [file for file in exports if not file.names_day]
    if asked is not None:
        length = parse_period_length(asked)
    elif old:
        length = old.manifest.period
    else:
        length = "month" if monthly else period_length_of({file.day for file in exports})
    if monthly and length != "month":
        raise CubeError(
            f"{monthly[0].path.name} names only a month, and the cube's periods are {length}. Put "
            "the first day in its name, as in jilin_2019-06-11.tif."
        )
    return length


def _bands(exports: list[ExportFile], old: Store | None) -> dict[str, tuple[str, ...]]:
    """Those of the cube that is there; otherwise all that the files hold. Each file needs them."""
    bands = dict(old.manifest.bands) if old else {}
    for name, sensor in SENSORS.items():
        own = [file for file in exports if file.sensor == name]
        offered = [band for band in sensor.all_bands if any(band in file.bands for file in own)]
        if own:
            bands.setdefault(name, tuple(offered))
        for file in own:
            missing = [band for band in bands[name] if band not in file.bands]
            if missing:
                raise CubeError(
                    f"{file.path} lacks the bands {', '.join(missing)}, which other files have. "
                    "Export the same bands each time. For one band a file, use "
                    "`cube build --catalog FOLDER`."
                )
        extra = [band for band in offered if band not in bands[name]]
        if extra:
            note(f"The cube was made without {', '.join(extra)}, so those bands are left out.")
    return {name: bands[name] for name in SENSORS if name in bands}


def _sar_convention(asked: str, exports: list[ExportFile], old: Store | None) -> str | None:
    if any(SENSORS[file.sensor].quantity == "backscatter" for file in exports):
        return asked
    return old.manifest.sar_convention if old else None


def _note_offsets(exports: list[ExportFile]) -> None:
    optical = [file for file in exports if SENSORS[file.sensor].quantity == "reflectance"]
    shifted = [file for file in optical if file.units.shift]
    if shifted:
        note(f"Removing the reflectance offset from {len(shifted)} of {len(optical)} files.")
