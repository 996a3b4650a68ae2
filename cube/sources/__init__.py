"""Where scenes come from: providers, catalogs and products, and reading their pixels."""
