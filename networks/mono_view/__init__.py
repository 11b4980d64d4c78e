"""`fast` and `quality` in the mono camera's view."""
