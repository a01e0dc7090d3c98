"""Starts an installed bundle, whose launcher has shut out every site-packages directory."""

import gc
import sys

# These can't be bundled, so they alone are taken from the system, where it has them.
_COMPILED = ("systemd", "tree_sitter", "tree_sitter_bash")


class _SystemPackages:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in _COMPILED:
            return None
        import site
        from importlib.machinery import PathFinder

        # pip installs under /usr/local, which Amazon Linux hides from an isolated Python.
        prefixes = ["/usr/local", "/usr"] if sys.prefix == "/usr" else [sys.prefix]
        return PathFinder.find_spec(name, site.getsitepackages(prefixes))


def run():
    sys.meta_path.append(_SystemPackages)
    # As in `main.run`, but in time for the import of that module.
    gc.set_threshold(100_000)
    from nodeprep.cli import main

    main.run()
