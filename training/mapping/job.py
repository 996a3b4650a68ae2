"""The settings of `cube map`, from its options and a job file."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt

from ...cube.common.errors import CubeError
from ...cube.common.file_options import FileOptions
from ...cube.common.options import as_text
from ...cube.common.recipes import merged, read_settings, validated
from ...cube.geo.place_names import standard_name
from ...cube.geo.rasters import is_raster
from ...cube.geo.vectors import read_stored
from ...cube.labelling.presets import PRESETS
from ...cube.sources.providers import PROVIDERS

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
    title: Text | None = None

    layer: Text | None = None
    where: Text | None = None
    region_layer: Text | None = None
    region_where: Text | None = None
    labels_layer: Text | None = None
    labels_where: Text | None = None
    zones_layer: Text | None = None
    zones_where: Text | None = None
    encoding: Text | None = None
    device: Text | None = None
    workers: int | None = None
    scheduler: Text | None = None

    @classmethod
    def of(cls, options: dict[str, Any], config: str | Path | None) -> MapJob:
        """Options that were given win over the job file's."""
        given = {name: value for name, value in options.items() if value is not False}
        settings = merged(_read_job_file(Path(config).expanduser()) if config else {}, given)
        if "codes" in settings and options["codes"] is not None:
            settings["codes"] = options["codes"]  # A table of codes is replaced, not added to.
        missing = [f"--{name}" for name in _REQUIRED if name not in settings]
        if missing:
            raise CubeError(f"Give {', '.join(missing)}, as options or in a --config file.")
        return validated(cls, settings, "job file")

    def options(self, *names: str) -> dict[str, Any]:
        """Those of these settings that are set, to pass on to a command."""
        return self.model_dump(include=set(names), exclude_none=True)

    def file_options(self) -> dict[str, dict[str, Any]]:
        """For each file option, its `--layer`, `--where` and `--encoding`.

        A plain layer or filter goes to the file that has its name or its columns.
        """
        files = self.vector_files()
        result = {name: self.options("encoding") for name in _VECTOR_FILES}
        for option in ("layer", "where"):
            own = {name: getattr(self, f"{name}_{option}", None) for name in _VECTOR_FILES}
            value = getattr(self, option)
            if value:
                others = {name: path for name, path in files.items() if not own[name]}
                own |= dict.fromkeys(_files_that_take(option, value, others, result), value)
            for name in filter(own.get, _VECTOR_FILES):
                result[name][option] = own[name]
        return result

    def vector_files(self) -> dict[str, Path]:
        """The inputs that are vector files or tables, by option."""
        paths = {
            name: Path(text).expanduser()
            for name, text in self.options(*_VECTOR_FILES).items()
            if not is_built_in(name, text)
        }
        return {name: path for name, path in paths.items() if path.exists() and not is_raster(path)}


def is_built_in(option: str, text: str) -> bool:
    """Whether a value is the name of a region, product or provider, which wins over a file's.

    The job's own folder often has such a name.
    """
    if option == "region":
        return standard_name(text) is not None
    names = {"labels": PRESETS, "catalog": PROVIDERS}
    return text.lower() in names.get(option, ())


def _files_that_take(
    option: str, value: str, files: dict[str, Path], options: dict[str, dict[str, Any]]
) -> list[str]:
    if not files:
        raise CubeError(f"--{option} needs a vector file or table to choose from.")
    faults = {name: _fault(path, options[name] | {option: value}) for name, path in files.items()}
    fitting = [name for name, fault in faults.items() if not fault]
    if not fitting:
        raise CubeError(" ".join(dict.fromkeys(map(str, faults.values()))))
    sources = {(files[name].resolve(), options[name].get("layer")) for name in fitting}
    if option == "where" and len(sources) > 1:
        choices = " or ".join(f"--{name}-where" for name in fitting if name != "mask")
        raise CubeError(
            f"--where fits several files: {', '.join(str(files[name]) for name in fitting)}. "
            f"Say which it is for, with {choices}."
        )
    return fitting


def _fault(path: Path, options: dict[str, Any]) -> CubeError | None:
    """Why a file has no such layer, or lacks the columns of a filter."""
    file_options = FileOptions(**options)
    try:
        read_stored(path, file_options)
    except CubeError as error:
        # A filter that fits the file and selects nothing is an error in its own command.
        if str(error) != str(file_options.nothing_selected(path)):
            return error
    return None


def _read_job_file(path: Path) -> dict[str, Any]:
    """Its files are found from its own folder."""
    settings = read_settings(path, MapJob, "job file")

    def placed(option: str, value: Any) -> Any:
        if isinstance(value, list):
            return [placed(option, each) for each in value]
        if not isinstance(value, str) or not value or is_built_in(option, value):
            return value
        beside = path.parent / Path(value).expanduser()
        exists = beside.is_file() if option == "recipe" else beside.exists()
        return str(beside) if exists else value

    for name in settings.keys() & set(_MAY_BE_FILES):
        settings[name] = placed(name, settings[name])
    if isinstance(settings.get("out"), str):
        settings["out"] = str(path.parent / Path(settings["out"]).expanduser())
    return settings
