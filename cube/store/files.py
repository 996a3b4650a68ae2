"""A cube's files as readers see them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..common.outputs import draft_being_published
from ..common.storage import HALF_WRITTEN, Storage


@dataclass(frozen=True)
class CubeFiles:
    """While a finished draft is moved into place, its files count, wherever each now lies.

    So a cube is whole even if its writer is killed between two moves.
    """

    storage: Storage
    draft: Storage | None = None

    @classmethod
    def of(cls, storage: Storage) -> CubeFiles:
        return cls(storage, draft_being_published(storage))

    def get(self, key: str) -> bytes | None:
        return (self.draft and self.draft.get(key)) or self.storage.get(key)

    def get_tail(self, key: str, size: int) -> bytes | None:
        return (self.draft and self.draft.get_tail(key, size)) or self.storage.get_tail(key, size)

    def get_ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        if self.draft:
            with suppress(FileNotFoundError):
                return self.draft.get_ranges(key, ranges)
        return self.storage.get_ranges(key, ranges)

    def get_json(self, key: str) -> Any:
        """None if the file is missing or damaged."""
        try:
            return json.loads(self.get(key) or b"")
        except ValueError:
            return None

    def sizes(self, prefix: str = "") -> dict[str, int]:
        drafted = self.draft.sizes(prefix) if self.draft else {}
        sizes = self.storage.sizes(prefix) | drafted
        return {key: size for key, size in sizes.items() if not key.endswith(HALF_WRITTEN)}
