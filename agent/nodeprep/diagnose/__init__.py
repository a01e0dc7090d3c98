"""Lint's rules and doctor's checks."""
