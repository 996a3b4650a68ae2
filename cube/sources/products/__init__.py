"""Downloaded products and folders of band files, described as STAC items."""
