"""The image's joiner, the hook and the gate."""
