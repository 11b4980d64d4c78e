"""What the host does around a plan's programs, in each view."""
