"""`inspect` on user-data of 16 KB and of ten times that, beside `python3 -c 'import yaml'`."""

import compileall
import sys
import tempfile
from pathlib import Path

import nodeprep
from measure import Aims, side_by_side
from rigs.user_data import CALL, CONFIG, mime, script

SIZE = 16384
BLOCK = """\
# Step {n} of the node's preparation.
NAME_{n}="service-{n}"
ZONE=$(curl -fsS "$METADATA/placement/availability-zone" | tr -d '\\n')
if [ ! -f "/etc/$NAME_{n}/done" ]; then
  mkdir -p "/etc/$NAME_{n}" && systemctl enable --now "$NAME_{n}.service"
fi
cat > "/etc/$NAME_{n}/settings.conf" <<EOF
name = $NAME_{n}
zone = $ZONE
EOF
"""


def user_data(size):
    """A NodeConfig, and a script that is all commands: nothing in it is cheap to skip."""
    blocks = []
    while len(mime(CONFIG, script(*blocks, BLOCK, CALL))) < size:
        blocks.append(BLOCK.format(n=len(blocks)))
    return mime(CONFIG, script(*blocks, CALL))


def main():
    # An installed copy has its bytecode, and so has the yaml that it is compared with.
    compileall.compile_dir(Path(nodeprep.__file__).parent, quiet=2)
    commands = {"floor": [sys.executable, "-c", "import yaml"]}
    program = [sys.executable, "-c", "from nodeprep.cli.main import run; run()"]
    with tempfile.TemporaryDirectory() as folder:
        for times in (0, 1, 10):
            path = Path(folder, str(times))
            path.write_text(user_data(SIZE * times))
            commands[times] = [*program, "inspect", "--json", str(path)]
        seconds = side_by_side(commands, 20)
    aims = Aims()
    times = f"{seconds[1] * 1000:.0f} ms over {seconds['floor'] * 1000:.0f} ms"
    aims.at_most(f"inspect, 16 KB: {times}", seconds[1] / seconds["floor"], 5, "x")
    growth = f"{seconds[10] * 1000:.0f} ms, of which {seconds[0] * 1000:.0f} ms at any size"
    aims.at_most(f"inspect, 160 KB over 16 KB: {growth}", seconds[10] / seconds[1], 10, "x")
    aims.finish()


if __name__ == "__main__":
    main()
