"""Claiming and publishing the folder of a run, of either kind."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from ..cube.common.errors import CubeError
from ..cube.common.files import Inputs
from ..cube.common.outputs import Draft, changed_settings, claim_folder
from ..cube.common.storage import Storage
from ..models.bundle import CARD, WEIGHTS, Card, read_card, read_weights, save_run

_FORMAT_1_FILES = ("settings.json", "epochs.csv", "checkpoint.safetensors", ".lock")


@contextmanager
def claim_run(
    out: str | Path, identity: Mapping[str, Any], *, overwrite: bool, inputs: Inputs = ()
) -> Iterator[Draft | None]:
    """Yields the draft to train into, or None if the run at `out` is that of this identity.

    The identity holds the settings, and under `data` the fingerprints of what is learned from.
    """
    if "://" in str(out):
        raise CubeError(f"Cannot write a run to {out}. Give a folder on this computer as --out.")
    identity = _as_json(identity)
    with claim_folder(out, "run", holds_result=_holds_run, inputs=inputs) as claim:
        if overwrite or not _holds_run(claim.target):
            yield claim.draft(identity, overwrite=overwrite)
        else:
            _require_up_to_date(out, _old_card(claim.target).get("identity"), identity)
            read_weights(Path(out).expanduser())
            yield None


def publish_run(
    draft: Draft, card: Card, weights: dict[str, Tensor], identity: Mapping[str, Any]
) -> None:
    """Save the run, read it back, and only then replace the old one.

    Whatever else lies in `draft.folder` is published with it.
    """
    files = tuple(sorted(set(draft.storage.sizes()) - {CARD, WEIGHTS}))
    card = card.model_copy(update={"files": files, "identity": _as_json(identity)})
    save_run(draft.folder, card, weights)
    read_weights(draft.folder, read_card(draft.folder, type(card)))
    old = _old_card(draft.claim.target)
    listed = _FORMAT_1_FILES if old.get("format_version") == 1 else old.get("files", ())
    # Not those in folders: a teacher is a run in its own right, which other runs may name.
    own_files = [name for name in listed if Path(name).name == name and name != ".."]
    draft.publish(last=CARD, remove=own_files)


def _holds_run(folder: Storage) -> bool:
    """Also if one of its two files is damaged or lost."""
    if folder.exists(CARD) and folder.exists(WEIGHTS):
        return True
    return {"format_version", "kind", "classes"} <= _old_card(folder).keys()


def _old_card(folder: Storage) -> dict[str, Any]:
    try:
        return dict(json.loads(folder.get(CARD) or b""))
    except ValueError, TypeError:
        return {}


def _require_up_to_date(out: str | Path, old: dict[str, Any] | None, new: dict[str, Any]) -> None:
    remedy = "Choose another --out, or replace it with --overwrite."
    if old is None:
        raise CubeError(
            f"{out} holds a run whose card is damaged, or too old to say what trained it. {remedy}"
        )
    settings = changed_settings(old | {"data": None}, new | {"data": None})
    if settings:
        raise CubeError(f"{out} holds a run with other settings ({', '.join(settings)}). {remedy}")
    if old != new:
        changed = " and ".join(changed_settings(old, new))
        raise CubeError(f"The run {out} is out of date: it learned from other {changed}. {remedy}")


def _as_json(identity: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(identity, default=str))
