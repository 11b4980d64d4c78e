"""Scenes, sensors and tasks for the colour camera's view. A batch is drawn wholly on the device."""
