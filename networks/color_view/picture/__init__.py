"""From both cameras' aligned samples to the picture."""
