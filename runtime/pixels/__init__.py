"""Pixel formats, frames and curves."""
