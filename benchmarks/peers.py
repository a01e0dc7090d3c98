"""A first run and a replay of the same 30 settings in nodeprep, cloud-init, Ansible and pyinfra."""

import sys

import measure
import thirty_settings as settings
from rigs import cache
from rigs.container import Node

PEERS = ["ansible-core==2.19.15", "pyinfra==3.10.0"]
WITH_PEERS = ["env", "PYTHONPATH=/opt/peers", "LC_ALL=C.UTF-8", "python3", "-m"]
TOOLS = {
    "nodeprep": ["nodeprep", "apply", "-c", "/etc/bench/nodeprep.yaml"],
    "cloud-init": ["cloud-init", "--file", "/etc/bench/cloud.yaml", "modules", "--mode", "config"],
    "pyinfra": [*WITH_PEERS, "pyinfra", "-y", "@local", "/etc/bench/deploy.py"],
    "ansible-core": [*WITH_PEERS, "ansible", "playbook", "/etc/bench/play.yaml"],
}
INPUTS = {
    "/etc/bench/nodeprep.yaml": settings.nodeprep_document(),
    "/etc/bench/cloud.yaml": settings.cloud_config(),
    "/etc/bench/deploy.py": settings.pyinfra_deploy(),
    "/etc/bench/play.yaml": settings.ansible_playbook(),
}
SLOW_ROUNDS = 3


def install_peers(folder):
    pip = [sys.executable, "-m", "pip", "install", "--target", str(folder), "--only-binary=:all:"]
    cache.download([*pip, "--python-version", "3.11", *PEERS])


def first_run(node, argv):
    """Seconds, once the tool is shown to do the work and to repair drift."""
    node.run(argv)  # so that no tool is timed while it compiles its bytecode
    node.run(settings.RESET)
    seconds = measure.inside(node, "once", argv)
    state = node.out(settings.STATE)
    node.run(f"echo drift >{settings.BASE}/file-3.conf")
    node.run(argv)
    assert node.out(settings.STATE) == state
    return seconds, state


def main():
    peers = cache.cached("peers", " ".join(PEERS), install_peers)
    options = {"user_data": "#cloud-config\n{}\n", "binds": [f"{peers}:/opt/peers"]}
    with Node("plain", files=INPUTS, **options) as node:
        node.run(settings.RESET)
        first = {name: first_run(node, argv) for name, argv in TOOLS.items()}
        assert len({state for _, state in first.values()}) == 1, "the tools disagree"
        replays = measure.inside(node, "side_by_side", TOOLS, SLOW_ROUNDS)
        own = measure.inside(node, "replay_figures", TOOLS["nodeprep"])
    replays["nodeprep"] = own["replay"]
    floor = own["floor"]
    print(f"{'':14}{'first run':>22}{'replay':>22}   (floor: {floor * 1000:.0f} ms)")
    for name in TOOLS:
        cells = [f"{each:.3f} s {each / floor:7.1f}x" for each in (first[name][0], replays[name])]
        print(f"{name:14}{cells[0]:>22}{cells[1]:>22}")
    aims = measure.Aims()
    aims.replay("30 settings", own, 2.5)
    fastest = min(seconds for name, seconds in replays.items() if name != "nodeprep")
    aims.at_least("the fastest peer's replay over nodeprep's", fastest / own["replay"], 4, "x")
    aims.finish()


if __name__ == "__main__":
    main()
