"""sysctl and kernelModules on a directory tree. The VM test has a kernel to change."""

import pytest

from rigs.tree import Root, check_step

FILE = "/etc/sysctl.d/zz-nodeprep-vm.max_map_count.conf"


def test_sysctl_life_cycle(tmp_path):
    first = {"sysctl": {"vm.max_map_count": 262144, "net.core.somaxconn": 4096}}
    check_step(tmp_path, first, {"sysctl": {"vm.max_map_count": 1}}, lambda r: r.write(FILE, ""))


def test_module_life_cycle(tmp_path):
    first = {"kernelModules": ["br_netfilter", {"name": "nf-conntrack", "options": {"acct": 1}}]}
    path = "/etc/modprobe.d/nodeprep-nf_conntrack.conf"
    check_step(tmp_path, first, {"kernelModules": ["nf_conntrack"]}, lambda r: (r / path).unlink())


def test_both_spellings_of_a_setting_are_one_step(tmp_path):
    root = Root(tmp_path)
    root.apply({"sysctl": {"net/ipv4/conf/eth0.7/rp_filter": 2}})
    (written,) = (root / "/etc/sysctl.d").iterdir()
    assert written.read_text() == "net.ipv4.conf.eth0/7.rp_filter = 2\n"
    assert root.apply({"sysctl": {"net.ipv4.conf.eth0/7.rp_filter": 2}}).report["changed"] == 0


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"sysctl": {"net.ipv4.ip_forward": True}}, "1 or 0"),
        ({"sysctl": {"net.//.//.etc": 1}}, "a kernel setting"),
        ({"sysctl": {"net.ipv4.conf.*.rp_filter": 1}}, "a kernel setting"),
        ({"sysctl": {"vm." + "x" * 300: 1}}, "at most 200"),
        ({"sysctl": {"vm.swappiness": None}}, "found nothing"),
        ({"kernelModules": ["-r"]}, "a module's name"),
        ({"kernelModules": ["nf-nat", "nf_nat"]}, "given twice"),
    ],
)
def test_bad_input(tmp_path, spec, message):
    assert message in Root(tmp_path).apply(spec, status=2).stderr
