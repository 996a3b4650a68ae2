"""Users' tables, read as spreadsheets save them, and result tables, written for spreadsheets."""

from .cells import Kind, parse_date, pc
from .formats import PARQUET_SUFFIXES, is_parquet, is_table
from .headers import column_named
from .reading import read_batches, read_header, read_table
from .writing import check_table_path, write_batches, write_shape_table, write_table, write_tables

__all__ = [
    "PARQUET_SUFFIXES",
    "Kind",
    "check_table_path",
    "column_named",
    "is_parquet",
    "is_table",
    "parse_date",
    "pc",
    "read_batches",
    "read_header",
    "read_table",
    "write_batches",
    "write_shape_table",
    "write_table",
    "write_tables",
]
