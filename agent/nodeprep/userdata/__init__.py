"""Decoding, MIME, reading shell without running it, and translating. Pure."""
