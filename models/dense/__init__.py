"""Networks that give every pixel a class, one a file."""
