"""Finding scenes in STAC catalogs. Nothing here reads pixels."""
