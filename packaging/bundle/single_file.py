"""The single file's __main__. Python 2 must be able to read it, to say that it is too old."""

import os
import sys

EXECUTABLE = "/usr/bin/nodeprep"
# The build fills this in.
INSTALLED = "@BUNDLE_DIRECTORY@"


def is_installed():
    """The launcher is written last, so if it names this build, all of that is there."""
    try:
        with open(EXECUTABLE, "rb") as launcher:
            return repr(INSTALLED).encode() in launcher.read(1024) and os.path.isdir(INSTALLED)
    except OSError:
        return False


def main():
    if sys.version_info < (3, 7):
        sys.exit("nodeprep: needs Python 3.7 or later, and this is " + sys.version.split()[0])
    archive = sys.path.pop(0)
    if not sys.flags.isolated:
        os.execv(sys.executable, [sys.executable, "-IXutf8", "--", archive] + sys.argv[1:])
    archive = os.path.abspath(archive)
    if os.path.realpath(archive) == os.path.realpath(EXECUTABLE):
        # `install` is about to put the launcher here, and imports must outlive that.
        archive = "/proc/self/fd/" + str(os.open(archive, os.O_RDONLY))
    # The installed copy has bytecode. But it is what these two commands repair or remove.
    if is_installed() and not {"install", "uninstall"} & set(sys.argv[1:3]):
        sys.path.insert(0, INSTALLED)
    else:
        sys.path.insert(0, archive + "/bundle")
    from nodeprep_bundle import run

    run()


main()
