"""Lens calibration: from chessboard shots, or from other tools' files."""
