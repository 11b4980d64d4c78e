"""The cameras' facts: the rig, its file, lenses and geometry."""
