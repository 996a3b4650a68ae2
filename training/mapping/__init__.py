"""`cube map`: the whole job, from a catalog and labels to a map, areas and a report."""
