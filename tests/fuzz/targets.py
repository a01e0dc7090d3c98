"""What the fuzzer calls, with seeds for each. An InputError is an answer; any other is a bug."""

import base64
import gzip
from contextlib import suppress

from nodeprep.cluster.calls import Call
from nodeprep.cluster.convert import to_bootstrap, to_nodeconfig
from nodeprep.cluster.kubelet import KubeletArgs
from nodeprep.cluster.nodeconfig import NodeConfig
from nodeprep.cluster.quoting import read_extra_args, write_extra_args
from nodeprep.cluster.request import merge
from nodeprep.config.errors import InputError, Where
from nodeprep.config.nodes import Node
from nodeprep.diagnose.lint.linter import lint
from nodeprep.userdata.documents import find_documents
from nodeprep.userdata.translate.translation import TARGETS, translate
from rigs.user_data import CONFIG_HEAD, NODEPREP, indent, kubelet, mime, script


def user_data(data):
    for is_user_data in (True, False):
        with suppress(InputError):
            find_documents(data, "input", user_data=is_user_data)
    _commands(data)


def shell(data):
    _commands(b"#!/bin/bash\n" + data)


def _commands(data):
    with suppress(InputError):
        lint(data, "input", image=(None, "al2", "al2023")[len(data) % 3])
    with suppress(InputError):
        translate(data, "input", TARGETS[len(data) % 2])


def kubelet_flags(data):
    """Whatever is accepted must mean the same after being written out for either joiner."""
    text = data.decode(errors="surrogateescape")
    KubeletArgs().read(text.split(" "), Where("input"))
    call = Call(["demo", "--kubelet-extra-args", text], {}, "input")
    if any(problem.fatal for problem in call.problems):
        return
    request = merge([call])
    words = request.kubelet_words()
    assert read_extra_args(write_extra_args(words)) == words
    again = Call(to_bootstrap(request).argv, {}, "output")
    config = NodeConfig(Node.of(to_nodeconfig(request)[0], Where("output")))
    assert merge([again]).kubelet_words() == merge([config]).kubelet_words() == words


_CALL = "/etc/eks/bootstrap.sh demo --kubelet-extra-args"
_CONFIG = kubelet(
    "--node-labels=a=b", base=CONFIG_HEAD + "  cluster: {name: demo, cidr: '::/108'}\n"
)
_KUBELET = "  kubelet: {config: {maxPods: 9, registerWithTaints: [{key: a, effect: NoExecute}]}}\n"
_CLOUD_CONFIG = f"""\
#cloud-config
bootcmd: [[mount, /dev/nvme1n1, /var/lib/containerd]]
mounts: [[xvdb, /data]]
runcmd: [sh /j, ls]
write_files:
- {{path: /e, encoding: b64, append: true, content: QT0xCg==}}
- path: /j
  content: |
    . /e; {_CALL} --max-pods=$A
    ls
"""
_SHELL = [
    f'A=(a "b c"); A+=("$(x)"); export B=${{A[1]:-d}}\n{_CALL} "--node-labels=${{B%.*}}" && ls\nls',
    f'f() {{ local a=$1; shift; "$@" || return 1; }}\nf 1 sudo -E {_CALL} `x` 2>&1 | tee -a /l',
    f"if [[ -n $A && a == b* ]]; then {_CALL} -v2; elif [ 1 -gt 2 ]; then exit; else {_CALL}; fi",
    "case $A in a|b) mv /a /b;; *) for i in 1 2; do echo -e $i >> /c; break; done;; esac",
    f"cat <<-EOF > /n\n{_CONFIG}EOF\nsed -i s/a/b/g /n; cp /n /m; nodeadm init -c file:///m",
    "printf '%s\\n' 'ExecStart=/s' > /etc/systemd/system/a.service; systemctl start a\n"
    "echo bHMK | base64 -d | bash -s; eval 'cd /x'; while read a; do ((i++)); done < /f; set -a",
    "jq --argjson settings '{\"a\": 1}' '. * $settings' /etc/kubernetes/kubelet/kubelet-config.json"
    f" && ls\n{_CALL} \\\n $'a\\n' ${{var.x}} {{{{ y }}}} <(z) ${{A//a/b}} # nodeprep: ignore=a",
]
_USER_DATA = [
    mime(script(f"{_CALL} --v=2", "ls"), _CONFIG, NODEPREP),
    mime(("multipart/mixed; boundary=C", "--C\n\n#!/bin/sh\n--C--"), "#cloud-boothook\nls"),
    mime(("text/plain\nContent-Transfer-Encoding: quoted-printable", "#!/bin/sh=0Als")),
    f"{CONFIG_HEAD}{_KUBELET}  containerd: {{config: a = 1}}\n---\n{NODEPREP}",
    _CLOUD_CONFIG,
    "kind: EC2NodeClass\nspec:\n  amiFamily: AL2\n  userData: |\n" + indent(script("mv /a /b")),
    "kind: ClusterConfig\nnodeGroups: [{preBootstrapCommands: [ls], overrideBootstrapCommand: a}]",
    "<powershell></powershell>",
    "[settings.kubernetes]\n",
]
_FLAGS = [
    '--node-labels="a=b,example.com/c=" --node-labels d=e --max-pods 9 -v2 --fail-swap-on',
    "--register-with-taints=a=b:NoSchedule,c:NoExecute --cluster-dns=10.0.0.10,fd00::a",
    "--eviction-hard=memory.available<5%,a<1 --kube-reserved=cpu=1 --root-dir='/a b' --x=\\\\\\'%%",
]
_PACKED = gzip.compress(_USER_DATA[0].encode())

TARGETS_AND_SEEDS = {
    "user-data": (
        user_data,
        [
            *map(str.encode, _USER_DATA),
            _PACKED,
            base64.b64encode(_PACKED),
            _CONFIG.encode("utf-16"),
        ],
    ),
    "shell": (shell, [text.encode() for text in _SHELL]),
    "kubelet-flags": (kubelet_flags, [text.encode() for text in _FLAGS]),
}
