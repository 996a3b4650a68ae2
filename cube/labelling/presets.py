"""Public label products: their codes, and how to get them."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import requests
from filelock import FileLock

from ..common import http
from ..common.console import note, progress_bar
from ..common.errors import CubeError

_ONE_TO_FOUR = {"1": "rice", "2": "maize", "3": "soybean", "4": "other"}


@dataclass(frozen=True)
class Preset:
    codes: dict[str, str] = field(default_factory=dict)
    downloads: dict[int, tuple[str, str]] = field(default_factory=dict)
    """A URL and an MD5 checksum for each year."""
    collection: str | None = None
    asset: str | None = None


PRESETS = {
    # You et al. 2021, doi:10.6084/m9.figshare.13090442, CC BY 4.0. Zero is rice, not nodata.
    "crop10m": Preset(
        codes={"0": "rice", "1": "maize", "2": "soybean", "3": "other", "15": "none"},
        downloads={
            2017: (
                "https://api.figshare.com/v2/file/download/25070582",
                "d047fbe4a85341fa6248fd7e0badab6c",
            ),
            2018: (
                "https://api.figshare.com/v2/file/download/25070624",
                "b3bb4894478d10786aa798fb11693ec1",
            ),
            2019: (
                "https://api.figshare.com/v2/file/download/25070540",
                "0d062bbd42e483fdc8239d22dba7020f",
            ),
        },
    ),
    "majorcrop": Preset(codes=_ONE_TO_FOUR | {"0": "none"}),
    "necrops30m": Preset(codes=_ONE_TO_FOUR | {"0": "none"}),
    "usda-cdl": Preset(collection="usda-cdl", asset="cropland"),
}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cropcube"


def download(name: str, year: int) -> Path:
    """The product's map for a year, fetched once and checked."""
    years = PRESETS[name].downloads
    if year not in years:
        raise CubeError(
            f"{name} covers {min(years)} to {max(years)}, and the cube is of {year}. "
            "Give another map as SOURCE."
        )
    url, checksum = years[year]
    path = cache_folder() / f"{name}-{year}.tif"
    partial = path.with_suffix(".partial")
    path.parent.mkdir(parents=True, exist_ok=True)

    def save(response: requests.Response) -> str:
        digest, size = hashlib.md5(usedforsecurity=False), response.headers.get("Content-Length")
        with partial.open("wb") as file, progress_bar(name, int(size or 1e9)) as advance:
            for piece in response.iter_content(1 << 20):
                digest.update(piece)
                advance(file.write(piece))
        return digest.hexdigest()

    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            note(f"Downloading {url} to {path}.")
            if http.request(url, save) != checksum:
                partial.unlink()
                raise CubeError(
                    f"The download of {url} does not match its checksum. Try again, or download "
                    "the map in a browser and give the file as SOURCE."
                )
            partial.replace(path)
    return path
