"""The HTML report on a map: its picture, its areas and how far to trust it."""
