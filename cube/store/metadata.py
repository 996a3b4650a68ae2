"""The small files that describe a cube: reading its manifest, and writing what follows from it."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from affine import Affine

from ..common.errors import CubeError
from ..common.files import fingerprint
from ..common.http import CONNECTIONS
from ..common.storage import Storage
from ..geo.window import Window
from . import format_1, schema
from .files import CubeFiles
from .layout import OVERVIEW_FACTORS, OVERVIEWS, group_prefix, reduced_window
from .manifest import FORMAT_VERSION, Manifest

ROOT = "zarr.json"
PROVENANCE = "provenance"
OUTLINE = f"{PROVENANCE}/outline.wkb"
MANIFEST_COPY = f"{PROVENANCE}/manifest.json"
"""For when the root is damaged, or loses its attributes as xarray appends a variable."""

# Other attributes are wording, which varies between releases of cropcube and of PROJ.
_ESSENTIAL_ATTRIBUTES = ("scale_factor", "_FillValue", "units", "classes", "GeoTransform")


def read_manifest(files: CubeFiles) -> Manifest | None:
    """None if no cube is there."""
    return _in_root(files) or _parsed(files.get_json(MANIFEST_COPY), files)


def _in_root(files: CubeFiles) -> Manifest | None:
    return _parsed(_field(files.get_json(ROOT), "attributes", "cropcube"), files)


def _parsed(fields: Any, files: CubeFiles) -> Manifest | None:
    try:
        if fields["format_version"] > FORMAT_VERSION:
            location = files.storage.location
            raise CubeError(f"{location} was made by a newer cropcube. Upgrade to open it.")
        if fields["format_version"] == 1:
            return Manifest.model_validate(format_1.migrated(fields))
        checksum = fields.pop("checksum")
        return Manifest.model_validate(fields) if checksum == fingerprint(fields) else None
    except KeyError, TypeError, ValueError:
        return None


def metadata_files(manifest: Manifest, others: schema.Json | None = None) -> dict[str, bytes]:
    """Every file that follows from a manifest. `others` are a user's own arrays in the root."""
    fields = manifest.changed(format_version=FORMAT_VERSION).model_dump(mode="json")
    fields["checksum"] = fingerprint(fields)
    files = {f"{folder}/{ROOT}": _json(schema.group({})) for folder in (PROVENANCE, OVERVIEWS)}
    for factor in OVERVIEW_FACTORS:
        group = _group_files(_reduced(manifest, factor), {"overview_factor": factor}, {})
        files |= {group_prefix(factor) + key: content for key, content in group.items()}
    files |= _group_files(manifest, {"cropcube": fields}, others or {})
    return files | {MANIFEST_COPY: _json(fields)}


def write_metadata(manifest: Manifest, to: Storage, cube: CubeFiles) -> None:
    """Write the files in which `cube` differs from the manifest, and then the root."""
    wanted = metadata_files(manifest, _other_arrays(cube))
    root = wanted.pop(ROOT)
    copy = wanted.pop(MANIFEST_COPY)

    def write(key: str) -> None:
        if cube.get(key) != wanted[key]:
            to.put(key, wanted[key])

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(write, wanted))
    to.put(ROOT, root)
    to.put(MANIFEST_COPY, copy)


def damaged_metadata(manifest: Manifest, cube: CubeFiles) -> list[str]:
    """The files that would make xarray or GDAL fail, or read other values than we do."""
    wanted = metadata_files(manifest)
    del wanted[MANIFEST_COPY]

    def is_sound(key: str) -> bool:
        if key.endswith(ROOT):
            return _agrees(cube.get_json(key), json.loads(wanted[key]))
        return cube.get(key) == wanted[key]

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        verdicts = dict(zip(wanted, pool.map(is_sound, wanted), strict=True))
    verdicts[ROOT] &= _in_root(cube) is not None
    if manifest.format_version > 1:
        verdicts[MANIFEST_COPY] = _parsed(cube.get_json(MANIFEST_COPY), cube) == manifest
    return [key for key, sound in verdicts.items() if not sound]


def member_names(manifest: Manifest) -> list[str]:
    """The arrays in the cube's root, with its coordinates."""
    return [*schema.variables(manifest), *schema.coordinates(manifest)]


def _agrees(found: Any, wanted: schema.Json) -> bool:
    for name, value in wanted.items():
        if name == "attributes":
            agrees = all(
                _field(found, name, key) == value.get(key) for key in _ESSENTIAL_ATTRIBUTES
            )
        elif name == "consolidated_metadata":
            members = value["metadata"].items()
            agrees = all(_agrees(_field(found, name, "metadata", key), own) for key, own in members)
        else:
            agrees = _field(found, name) == value
        if not agrees:
            return False
    return True


def _other_arrays(cube: CubeFiles) -> schema.Json:
    manifest = read_manifest(cube)
    members = _field(cube.get_json(ROOT), "consolidated_metadata", "metadata")
    if manifest is None or not isinstance(members, dict):
        return {}
    ours = member_names(manifest)
    return {
        name: member
        for name, member in members.items()
        if name not in ours and "/" not in name and _field(member, "node_type") == "array"
    }


def _group_files(
    manifest: Manifest, attributes: schema.Json, others: schema.Json
) -> dict[str, bytes]:
    members = schema.variables(manifest)
    files = {}
    for name, (metadata, content) in schema.coordinates(manifest).items():
        members[name] = metadata
        files[f"{name}/c/0" if metadata["shape"] else f"{name}/c"] = content
    files |= {f"{name}/{ROOT}": _json(metadata) for name, metadata in members.items()}
    group = schema.group({"Conventions": "CF-1.10"} | attributes)
    # Consolidated, so that opening takes one read.
    inline = {"kind": "inline", "must_understand": False, "metadata": others | members}
    return files | {ROOT: _json(group | {"consolidated_metadata": inline})}


def _reduced(manifest: Manifest, factor: int) -> Manifest:
    """An overview's pixel is centred on the one that it repeats."""
    shift = (1 - factor) / 2
    transform = Affine(*manifest.transform) @ Affine(factor, 0, shift, 0, factor, shift)
    shape = reduced_window(Window.whole(manifest.shape), factor).shape
    return manifest.changed(transform=transform[:6], shape=shape, tile=manifest.tile // factor)


def _field(document: Any, *path: str) -> Any:
    """A nested value of JSON that may be damaged; None if it is not there."""
    for name in path:
        document = document.get(name) if isinstance(document, dict) else None
    return document


def _json(content: Any) -> bytes:
    return json.dumps(content, indent=1).encode()
