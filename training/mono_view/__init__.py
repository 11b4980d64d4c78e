"""Scenes and tasks for the mono camera's view."""
