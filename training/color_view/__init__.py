"""Scenes, sensors and tasks for the colour camera's view. A batch is drawn on the device, with no choice on the host."""
