"""Public label products: their codes, and how to get them."""

import hashlib
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import requests
from filelock import FileLock

from ..common import http
from ..common.console import note, progress_bar
from ..common.errors import CubeError
from ..common.files import cache_folder, cannot_write, staged

# figshare.com's own download links answer programs with an empty HTTP 202.
_FIGSHARE = "https://api.figshare.com/v2/file/download"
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
            2017: (f"{_FIGSHARE}/25070582", "d047fbe4a85341fa6248fd7e0badab6c"),
            2018: (f"{_FIGSHARE}/25070624", "b3bb4894478d10786aa798fb11693ec1"),
            2019: (f"{_FIGSHARE}/25070540", "0d062bbd42e483fdc8239d22dba7020f"),
        },
    ),
    "majorcrop": Preset(codes=_ONE_TO_FOUR | {"0": "none"}),
    "necrops30m": Preset(codes=_ONE_TO_FOUR | {"0": "none"}),
    "usda-cdl": Preset(collection="usda-cdl", asset="cropland"),
}


def download(name: str, year: int) -> Path:
    """The product's map for a year, fetched once and checked."""
    url, checksum = PRESETS[name].downloads[year]
    path = cache_folder() / f"{name}-{year}.tif"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not (path.exists() and _md5(path) == checksum):
                note(f"Downloading {url} to {path}.")
                _fetch(url, checksum, path, name)
    except OSError as error:
        raise cannot_write(path, error) from None
    return path


def _fetch(url: str, checksum: str, path: Path, title: str) -> None:
    by_hand = "Try again, or download the map in a browser and give the file as SOURCE."

    def save(response: requests.Response) -> None:
        if response.status_code != requests.codes.ok:
            raise CubeError(f"{url} answered HTTP {response.status_code} with no file. {by_hand}")
        size = int(response.headers.get("Content-Length") or 1e9)
        with draft.open("wb") as file, progress_bar(title, size) as advance:
            for piece in response.iter_content(1 << 20):
                advance(file.write(piece))

    with staged(path) as draft:
        http.request(url, save, stream=True)
        if _md5(draft) != checksum:
            raise CubeError(f"The download of {url} does not match its checksum. {by_hand}")


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False)).hexdigest()
