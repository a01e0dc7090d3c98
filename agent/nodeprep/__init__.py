"""Prepares an Amazon EKS node and hands it to the image's own joiner.

Programs drive it through its commands and their `--json` output. Every module is private.
"""

from nodeprep.version import VERSION as __version__

__all__ = ["__version__"]
