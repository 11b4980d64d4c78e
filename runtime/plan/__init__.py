"""Buffers, and the programs that run graphs between them."""
