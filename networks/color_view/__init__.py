"""`fast` and `quality` in the colour camera's view. Full-size planes hold linear light, and mosaics are RGGB."""
