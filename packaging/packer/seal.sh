#!/bin/bash
# Takes the builder's identity out of the image. Nothing may run after this.
set -euo pipefail

nodeprep seal
cloud-init clean --logs
: >/etc/machine-id
rm -f /etc/ssh/ssh_host_*
sync
