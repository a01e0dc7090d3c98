"""Writes the same user-data for the other image, and lists what that image has no form for."""
