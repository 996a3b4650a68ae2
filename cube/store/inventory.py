"""Inventories: the shards that each array must have, with its overviews, and what is in them."""

import hashlib
import json
from typing import NamedTuple

from .layout import Layout

_FOLDER = "provenance/shards"


class Seal(NamedTuple):
    size: int
    digest: str | None
    """The hash of the shard's checksums and index. Shards written in format 1 have none."""


type Inventory = dict[str, Seal]
"""By each shard's key."""


def inventory_key(layout: Layout) -> str:
    return f"{_FOLDER}/{layout.name}.json"


def encode_inventory(inventory: Inventory) -> bytes:
    return json.dumps(inventory, sort_keys=True, separators=(",", ":")).encode()


def decode_inventory(content: bytes) -> Inventory:
    return {key: Seal(*seal) for key, seal in json.loads(content).items()}


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
