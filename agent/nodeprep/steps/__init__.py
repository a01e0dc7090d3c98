"""One module a kind of step."""
