"""Reads shell without running it: what a script would run, as far as its text tells."""
