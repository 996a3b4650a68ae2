"""Reading parcel series from a STAC catalog."""
