"""Reading the pixels of scenes. Nothing here knows a catalog."""
