"""The settings of `cube map`, from its options and a job file."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt

from ...cube.common.errors import CubeError
from ...cube.common.file_options import FileOptions
from ...cube.common.options import as_text
from ...cube.common.recipes import merged, read_settings, validated
from ...cube.geo.rasters import is_raster
from ...cube.geo.vectors import read_stored

_REQUIRED = ("region", "year", "labels", "out")
_MAY_BE_FILES = ("region", "labels", "catalog", "zones", "mask", "recipe")
_VECTOR_FILES = ("region", "labels", "zones", "mask")

Text = Annotated[str, BeforeValidator(as_text)]
Pairs = str | dict[Text, Text]


class MapJob(BaseModel):
    """The options of `cube map`. Those that are None have the default of their own command."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    region: Text
    year: int
    labels: Text
    out: Text

    months: Text | None = None
    period: Text | None = None
    bands: Text | None = None
    resolution: float | None = None
    catalog: list[Text] | Text | None = None
    sensors: Text | None = None
    crs: Text | None = None
    orbit: Text | None = None
    collections: Pairs | None = None
    assets: Pairs | None = None
    offset: int | None = None
    skip_unreadable: bool = False

    codes: Pairs | None = None
    column: Text | None = None
    background: bool = False
    any_year: bool = False

    model: Text | None = None
    recipe: Text | None = None
    seed: int | None = None

    mask: Text | None = None
    all_land: bool = False
    min_pixels: PositiveInt | None = None
    probabilities: bool = False

    zones: Text | None = None
    zone_column: Text | None = None

    layer: Text | None = None
    where: Text | None = None
    encoding: Text | None = None
    device: Text | None = None
    workers: int | None = None
    scheduler: Text | None = None

    @classmethod
    def of(cls, options: dict[str, Any], config: str | Path | None) -> "MapJob":
        """Options that were given win over the job file's."""
        given = {name: value for name, value in options.items() if value is not False}
        settings = merged(_read_job_file(Path(config).expanduser()) if config else {}, given)
        if "codes" in settings and options["codes"] is not None:
            settings["codes"] = options["codes"]  # A table of codes is replaced, not added to.
        missing = [f"--{name}" for name in _REQUIRED if name not in settings]
        if missing:
            raise CubeError(f"Give {' and '.join(missing)}, as options or in a --config file.")
        return validated(cls, settings, "job file")

    def options(self, *names: str) -> dict[str, Any]:
        """Those of these settings that are set, to pass on to a command."""
        return self.model_dump(include=set(names), exclude_none=True)

    def file_options(self) -> dict[str, dict[str, Any]]:
        """For each file option, its `--layer`, `--where` and `--encoding`.

        With several vector files, a layer or a filter goes to those that have its name or columns.
        """
        paths = {name: Path(getattr(self, name) or "").expanduser() for name in _VECTOR_FILES}
        files = {
            name: path
            for name, path in paths.items()
            if getattr(self, name) and path.exists() and not is_raster(path)
        }
        result = {name: self.options("encoding") for name in _VECTOR_FILES}
        for option, value in self.options("layer", "where").items():
            if not files:
                raise CubeError(f"--{option} needs a vector file or table to choose from.")
            faults = {}
            for name, path in files.items():
                faults[name] = _fault(path, result[name] | {option: value})
            if all(faults.values()):
                raise CubeError(" ".join(dict.fromkeys(map(str, faults.values()))))
            for name, fault in faults.items():
                if not fault:
                    result[name][option] = value
        return result


def _fault(path: Path, options: dict[str, Any]) -> CubeError | None:
    """Why a file has no such layer, or lacks the columns of a filter."""
    file_options = FileOptions(**options)
    try:
        read_stored(path, file_options)
    except CubeError as error:
        # A filter that fits the file and selects nothing is an error in its own command.
        if str(error) != str(file_options.nothing_selected(path)):
            return error


def _read_job_file(path: Path) -> dict[str, Any]:
    """Its files are found from its own folder."""
    settings = read_settings(path, MapJob, "job file")

    def placed(value: Any) -> Any:
        if isinstance(value, list):
            return [placed(each) for each in value]
        beside = path.parent / Path(value).expanduser() if isinstance(value, str) else None
        return str(beside) if value and beside and beside.exists() else value

    for name in settings.keys() & set(_MAY_BE_FILES):
        settings[name] = placed(settings[name])
    if isinstance(settings.get("out"), str):
        settings["out"] = str(path.parent / Path(settings["out"]).expanduser())
    return settings
