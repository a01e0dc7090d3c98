"""Gathers the inputs and runs them; install and seal."""
