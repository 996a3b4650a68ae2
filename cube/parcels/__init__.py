"""Parcel time series: extracting them, and reading their table."""

from .datasets.importing import import_dataset
from .extraction.extract import extract
from .reading import read_parcels
from .table import ParcelTable

__all__ = ["ParcelTable", "extract", "import_dataset", "read_parcels"]
