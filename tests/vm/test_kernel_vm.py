"""sysctl and kernelModules on a kernel of their own, over a reboot."""

from rigs.tree import document

APPLY = "nodeprep apply --json -c - --name test"
SPEC = {
    "sysctl": {
        "vm.max_map_count": 262144,
        "vm.swappiness": "0x10",  # reads back as 16
        "net.bridge.bridge-nf-call-iptables": 0,  # exists only with the module
    },
    "kernelModules": ["br_netfilter", {"name": "brd", "options": {"rd_nr": 2}}, "fs-vfat"],
}
STATE = """
cd /proc/sys; cat vm/max_map_count vm/swappiness net/bridge/bridge-nf-call-iptables
ls -d /sys/block/ram* | wc -l; cat /sys/module/vfat/initstate
"""
WANTED = ["262144", "16", "0", "2", "live"]


def changed(report):
    return [step["id"] for step in report["steps"] if step["status"] == "changed"]


def test_live_and_across_a_reboot(boot_vm):
    vm = boot_vm()

    def apply(spec, check=True):
        return vm.run(APPLY, stdin=document(spec).encode(), check=check).json

    # The image's own value, which nodeprep's must outlast at boot.
    vm.run("echo vm.max_map_count=70000 >/etc/sysctl.d/99-sysctl.conf")
    assert len(changed(apply(SPEC))) == 6
    assert vm.run(STATE).stdout.split() == WANTED
    assert vm.reboot() == "running"
    assert vm.run(STATE).stdout.split() == WANTED

    vm.run("echo 1000 >/proc/sys/vm/max_map_count; rmmod brd")
    drifted = ["kernelModule:brd", "sysctl:vm.max_map_count"]
    assert changed(vm.run("nodeprep plan --json").json) == drifted
    assert changed(apply(SPEC)) == drifted
    assert vm.run(STATE).stdout.split() == WANTED

    refused = apply({"sysctl": {"vm.overcommit_memory": 7}}, check=False)
    details = {step["id"]: step["detail"] for step in refused["steps"]}
    assert "the kernel refused" in details["sysctl:vm.overcommit_memory"]
    assert "stays loaded" in details["kernelModule:brd"]
    assert vm.run(STATE).stdout.split() == ["65530", "60", "1", "2", "live"]
    assert vm.run("find /etc/sysctl.d /etc/mod* -name '*nodeprep*'").stdout == ""
