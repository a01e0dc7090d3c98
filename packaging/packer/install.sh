#!/bin/bash
# Installs nodeprep, applies bake/ and puts config.d/ in place. Arguments go to `nodeprep install`.
set -euo pipefail
shopt -s nullglob
cd nodeprep-build
chown -R root: .
chmod -R go-w .

# Its own result is not this build's concern.
cloud-init status --wait >/dev/null || true

command -v python3 >/dev/null || yum install -y python3
rpm --upgrade --replacepkgs nodeprep.rpm
rpm --verify nodeprep
nodeprep install "$@"

# Before config.d is there: a run applies every input, and those are meant for the nodes.
if [ -n "$(echo bake/*.yaml)" ]; then
  nodeprep apply -c bake
  nodeprep plan --check
fi

for file in config.d/*.yaml; do
  install -m 600 "$file" /etc/nodeprep/config.d/
done
# Status 2 is bad input. Status 1 may only mean that the builder lacks a node's disks.
nodeprep plan || [ $? -eq 1 ]

cd ..
rm -r nodeprep-build
