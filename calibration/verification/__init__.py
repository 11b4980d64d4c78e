"""Whether a converted model still gives its float model's pictures."""
