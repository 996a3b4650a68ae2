"""A class map, summed up for each field of a register."""
