"""Packer from conda-forge, kept from reaching anything, and an SSH server for it to reach."""

import json
import os
import subprocess
import tempfile

from rigs import cache
from rigs.container import wait_for

QUIET = {"CHECKPOINT_DISABLE": "1", "PACKER_NO_COLOR": "1"}
SSHD_CONFIG = """\
ListenAddress 127.0.0.1
HostKey /run/builder/host-key
PidFile none
SetEnv PATH=/usr/local/bin:/usr/bin:/usr/sbin:{prefix}/bin
"""
# sudo would drop the variables that point at the metadata mock.
BUILDER_SETUP = """
set -e
id sshd || useradd --system sshd
useradd --create-home --password '*' --shell /bin/bash ec2-user
printf '%s\\n' 'ec2-user ALL=(ALL) NOPASSWD: ALL' 'Defaults env_file=/run/builder/environment' \
  >/etc/sudoers.d/builder
env | grep -E '^(AWS_EC2_METADATA|IMDS)_' >/run/builder/environment
for key in host-key user-key; do
  $PREFIX/bin/ssh-keygen -q -t ed25519 -N '' -f /run/builder/$key
done
install -D -o ec2-user /run/builder/user-key.pub /home/ec2-user/.ssh/authorized_keys
mkdir -p /var/empty
systemd-run --unit builder-sshd $PREFIX/bin/sshd -De -f /run/builder/sshd_config
"""
NULL_SOURCE = """\
source "null" "eks" {
  ssh_host             = "127.0.0.1"
  ssh_username         = "ec2-user"
  ssh_private_key_file = "/run/builder/user-key"
}
"""


def prefix():
    return cache.conda("packer", "packer=1.15", "openssh")


def packer(*words, input=""):
    with tempfile.TemporaryDirectory() as home:
        return subprocess.run(
            [prefix() / "bin/packer", *words],
            input=input,
            env={"PATH": os.environ["PATH"], "HOME": home, **QUIET},
            cwd=home,
            capture_output=True,
            text=True,
        )


def evaluate(expression, template, *options):
    """The value of an HCL expression in a template's scope."""
    done = packer("console", *options, template, input=f"jsonencode({expression})\n")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def start_sshd(node):
    """Packer runs inside the node too, since only its own loopback can reach this."""
    node.write("/run/builder/sshd_config", SSHD_CONFIG.format(prefix=prefix()))
    node.run(BUILDER_SETUP, env={"PREFIX": prefix()})
    wait_for(lambda: node.out("ss -Hltn sport = :22"), "sshd to listen")
