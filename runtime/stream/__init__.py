"""Feeds, pairing, statistics and the gate's decisions."""
