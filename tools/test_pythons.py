"""Runs tests/unit on Python 3.7, 3.9 and the newest one here, each in a cached environment.

Usage: test_pythons.py [VERSION...] [-- PYTEST ARGUMENTS]
"""

import subprocess
import sys

from rigs import cache, pythons

TEST_TOOLS = ["pytest", "pytest-timeout", "hypothesis", "jsonschema"]


def environment(version):
    """Holds the project's dependencies, as pip picks them for that Python, but not the project."""
    import tomli

    project = tomli.loads((cache.REPOSITORY / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *TEST_TOOLS]
    interpreter = pythons.executable(version)

    def build(folder):
        subprocess.run([interpreter, "-m", "venv", folder], check=True)
        cache.download([str(folder / "bin/pip"), "install", "-q", *wanted])

    return cache.cached(f"unit-tests-{version}", repr((interpreter, wanted)), build)


def main(words):
    split = words.index("--") if "--" in words else len(words)
    versions = words[:split] or ["3.7", "3.9", pythons.newest()]
    arguments = words[split + 1 :] or ["tests/unit"]
    failed = []
    for version in versions:
        print(f"== Python {version}", flush=True)
        pytest = [environment(version) / "bin/pytest", "-p", "no:cacheprovider", "--timeout=1200"]
        if subprocess.run([*pytest, *arguments], cwd=cache.REPOSITORY).returncode:
            failed.append(version)
    if failed:
        sys.exit(f"failed on Python {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
