"""Studies: TOML files that one engine turns into runs, tables, figures and a report."""
