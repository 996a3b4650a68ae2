"""SAFE products, zips and folders of band files, which answer a search as a static catalog does."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...common.console import note
from ...common.errors import CubeError, ReadError
from ...sensors import S1
from ..archives import opened_archive
from ..catalog.items import FAULT
from ..catalog.stac import CatalogItem, Json, local_path
from ..providers import PROVIDERS, Provider
from ..ranges import is_remote
from . import safe
from .names import BandFile, read_name, time_in_names

_IMAGES = (".jp2", ".tif", ".tiff", ".img")
_MOST_FILES = 1_000_000
_BROWSER_NAME = re.compile(r"Sentinel-2_L2A_B\w\w_\(Raw\)")


def download_paths(entries: Sequence[str | Path]) -> list[Path]:
    """The products that `--catalog` names, by path, list or pattern. Empty for a STAC catalog."""
    texts = [str(entry).strip() for entry in entries]
    if not texts or not all(texts):
        raise CubeError("--catalog is empty. Give a provider's name, a URL or a path.")
    if len(texts) == 1:
        if texts[0].lower() in PROVIDERS or is_remote(texts[0]):
            return []
        path = local_path(texts[0])
        if path.exists():
            return [] if _is_stac(path) else [path]
        if not re.search(r"[,*?]", texts[0]):
            return []
        texts = [text.strip() for text in texts[0].split(",") if text.strip()]
    paths = []
    for text in texts:
        path = local_path(text)
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
        if not matches:
            raise CubeError(f"There is no product or folder {text}. Check --catalog.")
        paths += matches
    return paths


def _is_stac(path: Path) -> bool:
    if path.is_dir():
        return (path / "catalog.json").is_file() or (path / "collection.json").is_file()
    return path.suffix.lower() not in (*_IMAGES, ".zip", ".xml", ".safe")


class _File(NamedTuple):
    path: Path
    parts: tuple[str, ...]
    """From the name that the user gave, downwards."""
    fault: str = ""
    """Of a zip that cannot be opened."""


class Downloads:
    """Local files as STAC items without footprints, which the search takes from the files."""

    is_api = False

    def __init__(self, paths: Sequence[Path]) -> None:
        self.href = str(paths[0]) if len(paths) == 1 else os.path.commonpath(paths)
        self.provider = Provider(name="", url=self.href)
        files = [file for path in paths for file in _files(path)]
        self._paths = {file.path for file in files}
        level_1c = [file for file in files if self._is_level_1c(file)]
        others = sorted(set(files) - set(level_1c))
        self._items, undated = self._describe(others)
        self._report_unused(level_1c, undated, [file for file in others if file.fault])
        self.collections = sorted({item["collection"] for item in self._items})

    @property
    def dates(self) -> str:
        """For messages."""
        days = sorted(item["properties"]["datetime"][:10] for item in self._items)
        return days[0] if days[0] == days[-1] else f"{days[0]} to {days[-1]}"

    def items(
        self, collection: str, bbox: tuple[float, ...], interval: str, query: Json | None = None
    ) -> Iterator[CatalogItem]:
        for item in self._items:
            if item["collection"] == collection:
                yield CatalogItem(item, self.href)

    def _describe(self, files: list[_File]) -> tuple[list[Json], list[Path]]:
        """The items, and the band files whose names give no date."""
        scenes: dict[tuple[Path, str], list[tuple[_File, BandFile]]] = defaultdict(list)
        undated = []
        for file in files:
            named = read_name((*file.parts[:-1], file.path.stem))
            if named is None or file.path.suffix.lower() not in _IMAGES:
                continue
            if named.time is None:
                undated.append(file.path)
            else:
                top = file.path.parents[len(file.parts) - 1]
                scenes[top, named.scene].append((file, named))
        items: dict[str, Json] = {}
        for group in scenes.values():
            _add_item(items, self._item(group))
        for file in files:
            product = safe.PRODUCT_NAME.search(file.path.name) if file.fault else None
            if product:
                _add_item(items, _unreadable_product(product[0], file.fault))
        return list(items.values()), undated

    def _is_level_1c(self, file: _File) -> bool:
        """By the innermost name that states a level."""
        for part in reversed(file.parts):
            if "L2A" in part.upper():
                return False
            if safe.LEVEL_1C_NAME.search(part):
                return True
        return self._beside(file.path, safe.LEVEL_1C_METADATA) is not None

    def _report_unused(
        self, level_1c: list[_File], undated: list[Path], broken: list[_File]
    ) -> None:
        """Each is an error if nothing else is there, and a warning otherwise."""
        reasons = []
        if level_1c:
            names = level_1c[0].parts
            name = next((name for name in names if "_MSIL1C_" in name), level_1c[0].path)
            reasons.append(
                f"{name} is Level-1C, which is not corrected for the atmosphere. Download its "
                "Level-2A (MSIL2A)."
            )
        if undated:
            reasons.append(
                f"The name of {undated[0]} gives no date. Name files as 2019-06-05_B04.tif. For "
                "monthly composites, use `cube import`."
            )
        reasons += [file.fault for file in broken if not safe.PRODUCT_NAME.search(file.path.name)]
        if not self._items:
            nothing = (
                f"{self.href} holds no catalog.json, no Sentinel-2 product, and no files whose "
                "names give a date and a band, as 2019-06-05_B04.tif does. For files of several "
                "bands, use `cube import`."
            )
            raise CubeError(reasons[0] if reasons else nothing)
        for reason in reasons:
            note(f"Warning: some files are left out. {reason}")

    def _beside(self, path: Path, name: str) -> Path | None:
        """The file of that name in the nearest folder above `path`."""
        return next((up / name for up in path.parents if up / name in self._paths), None)

    def _item(self, group: list[tuple[_File, BandFile]]) -> Json:
        file, named = group[0]
        assert named.time
        finest = sorted(group, key=lambda each: (each[1].metres, each[0].path), reverse=True)
        assets: Json = {band.band: {"href": str(each.path)} for each, band in finest}
        text = "/".join(file.parts)
        platform = re.search(r"(?<![A-Z])S([12][A-D])_", text)
        properties: Json = {"datetime": named.time.isoformat()}
        if platform:
            properties["platform"] = f"sentinel-{platform[1].lower()}"
        if assets.keys() & set(S1.bands):
            collection = _radar_collection(text)
            orbit = re.search(r"(?<![a-z])(asc|desc)(ending)?(?![a-z])", text.lower())
            properties["sar:instrument_mode"] = "IW"
            properties["sat:orbit_state"] = f"{orbit[1]}ending" if orbit else ""
        else:
            collection = "sentinel-2-l2a"
            try:
                properties |= self._declare_units(file.path, assets)
            except ReadError as error:
                properties[FAULT] = str(error)
        products = [match[0] for match in safe.PRODUCT_NAME.finditer(str(file.path))]
        name = products[-1] if products else _without_root(named.scene, file)
        return {"id": name, "collection": collection, "properties": properties, "assets": assets}

    def _declare_units(self, path: Path, assets: Json) -> Json:
        """Puts the scale and offset on the assets, and returns the scene's other properties."""
        metadata_path = self._beside(path, safe.METADATA)
        metadata = safe.read_metadata(str(metadata_path)) if metadata_path else None
        for band, asset in assets.items():
            if metadata and band != "SCL":
                asset["raster:bands"] = [metadata.raster]
            elif _BROWSER_NAME.search(asset["href"]):
                # Its 16-bit files stretch reflectance to 65535. Pixels overrule this for others.
                asset["raster:bands"] = [{"scale": 1 / 65535, "offset": 0}]
        return metadata.properties if metadata else {}


def _unreadable_product(name: str, fault: str) -> Json:
    time = time_in_names([name])
    properties = {"datetime": time and time.isoformat(), FAULT: fault}
    return {"id": name, "collection": "sentinel-2-l2a", "properties": properties, "assets": {}}


def _radar_collection(text: str) -> str:
    if re.search(r"_GRD[HM]_.*/measurement/", text):
        return "sentinel-1-grd"
    convention = re.search("sigma|gamma|rtc", text.lower())
    return f"sentinel-1-{convention[0]}" if convention else "sentinel-1"


def _without_root(scene: str, file: _File) -> str:
    """An id that stays when the folder is renamed, unless only that name has the date."""
    inner = read_name((*file.parts[1:-1], file.path.stem)) if len(file.parts) > 1 else None
    return inner.scene if inner and inner.time else scene


def _add_item(items: dict[str, Json], item: Json) -> None:
    """A product may be there both zipped and not. Other scenes of one name are all kept."""
    name = item["id"]
    if name in items and safe.PRODUCT_NAME.fullmatch(name):
        if len(item["assets"]) <= len(items[name]["assets"]):
            return
    else:
        while item["id"] in items:
            item["id"] += "+"
    items[item["id"]] = item


def _files(given: Path) -> Iterator[_File]:
    """The files at or below a path, including those in zips."""
    if given.suffix.lower() == ".xml" or given.name == "manifest.safe":
        given = given.parent
    # A single image may owe its date to its folder.
    top = given.parent.parent if given.suffix.lower() in _IMAGES else given.parent
    for count, path in enumerate(_walk(given)):
        if count > _MOST_FILES:
            raise CubeError(f"{given} holds over {_MOST_FILES:,} files. Give the scenes' folder.")
        members = [path]
        if path.suffix.lower() == ".zip":
            try:
                with opened_archive(path) as archive:
                    members = [path / name for name in archive.namelist()]
            except ReadError as error:
                yield _File(path, path.relative_to(top).parts, str(error))
                continue
        for member in members:
            parts = member.relative_to(top).parts
            if not member.name.startswith(".") and "__MACOSX" not in parts:
                yield _File(member, parts)


def _walk(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    seen = set()  # Links may lead in a circle.
    for folder, folders, names in os.walk(path, followlinks=True):
        seen.add(Path(folder).resolve())
        kept = [name for name in folders if not name.startswith(".") and not name.endswith(".zarr")]
        folders[:] = sorted(name for name in kept if Path(folder, name).resolve() not in seen)
        yield from (Path(folder, name) for name in sorted(names))
