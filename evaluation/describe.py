"""`cube info` and `cube verify`, for whichever kind of result they are given."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import SerializeAsAny
from rich.console import RenderableType

from ..cube.common.console import Report
from ..cube.common.errors import CubeError
from ..cube.store.info import info as describe_cube
from ..cube.store.store import CubeLike
from ..cube.store.verify import CubeCheck, verify_cube


class JobCheck(Report):
    sound: bool
    cube: CubeCheck
    run: SerializeAsAny[Report] | None

    def lines(self) -> Iterator[RenderableType]:
        yield from self.cube.lines()
        if self.run:
            yield from self.run.lines()


def info(cube: CubeLike, /) -> Report:
    """Describe a cube, a run or a map.

    Parameters
    ----------
    cube
        A cube's path or URL, a run's folder, or the path or URL of a map's .tif file.
    """
    path = _local_path(cube)
    if path and _is_run(path):
        from .run_info import describe_run

        return describe_run(path)
    if path and _is_job(path):
        path /= "map.tif"
    if path and (path.is_file() or path.suffix.lower() in (".tif", ".tiff")):
        from .map_info import describe_map

        return describe_map(str(cube) if "://" in str(cube) else path)
    return describe_cube(cube)


def verify(cube: CubeLike, /) -> Report:
    """Read all of a cube or a run, and fail if any of it is missing or damaged.

    Parameters
    ----------
    cube
        A cube's path or URL, a run's folder, or the folder of `cube map`, which has both.
    """
    path = _local_path(cube)
    if path and _is_run(path):
        from ..models.verify import verify_run

        return verify_run(path)
    if path and _is_job(path):
        return _verify_job(path)
    if path and path.is_file():
        raise CubeError(f"{path} is neither a cube nor a run. Give the folder of one of those.")
    return verify_cube(cube)


def _verify_job(folder: Path) -> JobCheck:
    """A job that was interrupted may have no run yet."""
    run = verify(folder / "run") if _is_run(folder / "run") else None
    cube = verify_cube(folder / "cube.zarr")
    return JobCheck(sound=cube.sound, cube=cube, run=run)


def _is_job(folder: Path) -> bool:
    """Whether it is the folder of `cube map`."""
    return (folder / "job.json").is_file()


def _local_path(given: CubeLike) -> Path | None:
    return Path(given).expanduser() if isinstance(given, str | Path) else None


def _is_run(folder: Path) -> bool:
    """Told without importing torch."""
    return any((folder / name).exists() for name in ("card.json", "weights.safetensors"))
