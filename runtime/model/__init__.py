"""Bundles, and what their manifests say."""
