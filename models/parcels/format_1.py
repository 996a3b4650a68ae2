"""Reading the card of a parcel run of format 1."""

from typing import Any

_MEMBERS = {"ensemble": ("gcat", "ltae", "boosting")}


def upgraded(fields: Any) -> Any:
    """With what format 2 added. Then, `ensemble` was of other members."""
    if not isinstance(fields, dict) or fields.get("format_version") != 1:
        return fields
    return {"seasons": [fields["season"]], "members": _MEMBERS.get(fields["model"])} | fields
