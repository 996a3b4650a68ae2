"""`cube map`"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...cube.common.errors import CubeError
from ...cube.common.outputs import claim_folder
from ...cube.periods import Months
from .job import MapJob, is_built_in
from .pipeline import MapJobReport, MapPipeline


def map(
    *,
    region: str | Path | Sequence[float] | None = None,
    year: int | None = None,
    labels: str | Path | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    codes: str | Mapping[Any, str] | None = None,
    column: str | None = None,
    background: bool = False,
    any_year: bool = False,
    mask: str | Path | None = None,
    all_land: bool = False,
    zones: str | Path | None = None,
    zone_column: str | None = None,
    title: str | None = None,
    catalog: str | Path | Sequence[str | Path] | None = None,
    months: Months | None = None,
    period: str | None = None,
    bands: str | Sequence[str] | None = None,
    resolution: float | None = None,
    sensors: str | Sequence[str] | None = None,
    crs: str | None = None,
    orbit: str | None = None,
    collections: str | Mapping[str, str] | None = None,
    assets: str | Mapping[str, str] | None = None,
    offset: int | None = None,
    skip_unreadable: bool = False,
    model: str | None = None,
    recipe: str | Path | None = None,
    seed: int | None = None,
    min_pixels: int | None = None,
    probabilities: bool = False,
    layer: str | None = None,
    where: str | None = None,
    region_layer: str | None = None,
    region_where: str | None = None,
    labels_layer: str | None = None,
    labels_where: str | None = None,
    zones_layer: str | None = None,
    zones_where: str | None = None,
    encoding: str | None = None,
    device: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> MapJobReport:
    """Make a crop map, its areas and a report. Run again, it redoes only what is out of date.

    Parameters
    ----------
    region
        A name such as jilin, W,S,E,N in degrees, or a vector file.
    year
        The year in which the season ends.
    labels
        Points, fields or a class map, as a file; or crop10m or usda-cdl.
    out
        The folder for cube.zarr, run, map.tif, areas.csv and report.html.
    config
        A TOML file with any of these options. Those on the command line win.
    codes
        The class of each label value, as 0=rice,1=maize. `9=none` drops one. `*=other` merges
        the rest, and `*=same` keeps their names.
    column
        The column of the labels that holds the class.
    background
        Label the unlabelled land `other`.
    any_year
        Use labels that are dated in another season.
    mask
        Cropland, as polygons or a raster's positive pixels. Other land is left unmapped.
    all_land
        Map every pixel, although the labels have no `other` class.
    zones
        A vector file of zones, such as counties, to report areas and scores for.
    zone_column
        The column that names the zones.
    months
        6-9 by default. 10-4 crosses the new year.
    period
        month (the default), half-month or 10d.
    bands
        all, or names such as B02,B03,B04,B08. By default seven optical bands, VV and VH.
    resolution
        The size of a pixel in metres; 10 by default.
    sensors
        s2, s1 or s2,s1. By default, those that the catalog offers.
    crs
        The map's CRS. By default, the UTM zone of the region's centre.
    orbit
        Radar direction: ascending, descending, both, or auto.
    model
        As in `cube train`; compact by default.
    recipe
        As in `cube train`.
    seed
        Of training.
    min_pixels
        The minimum mapping unit: smaller clumps join their largest neighbour.
    probabilities
        Also write every class's probability.
    layer
        The layer or sheet, in those of the files that have one of this name.
    where
        A filter such as "province = 'Jilin'", for the file that has its columns.
    region_layer
        --layer, for --region alone.
    region_where
        --where, for --region alone.
    labels_layer
        --layer, for --labels alone.
    labels_where
        --where, for --labels alone.
    zones_layer
        --layer, for --zones alone.
    zones_where
        --where, for --zones alone.
    overwrite
        Also replace files that were changed by hand, and a cube that has other settings.
    """
    # The job's fields are this function's parameters, which a test holds to.
    options = {name: value for name, value in locals().items() if name in MapJob.model_fields}
    job = MapJob.of(options, config)
    if "://" in job.out:
        raise CubeError("--out must be a folder on this computer, not a URL.")
    _require_files(job)
    folder = Path(job.out).expanduser()
    with claim_folder(folder, "map folder", holds_result=lambda _: True):
        return MapPipeline(job, folder, overwrite).run(config)


def _require_files(job: MapJob) -> None:
    """A slip in a name should not cost a build."""
    for option, name in job.options("labels", "zones", "mask").items():
        if not is_built_in(option, name) and not Path(name).expanduser().exists():
            raise CubeError(f"There is no file {name}. Check --{option}.")
