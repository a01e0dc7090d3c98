# A managed node group on the stock image. Fill in url and sha256, then:
#   eksctl create nodegroup -f eksctl.yaml
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: my-cluster
  region: us-west-2
managedNodeGroups:
  - name: payments
    amiFamily: AmazonLinux2023
    preBootstrapCommands:
      - |
        #!/bin/bash
        url=https://example.com/nodeprep.pyz
        sha256=SHA256_OF_NODEPREP_PYZ

        if ! { curl -fsSL --retry 5 -o /root/nodeprep.pyz "$url" &&
          sha256sum --check <<<"$sha256  /root/nodeprep.pyz" &&
          python3 -I /root/nodeprep.pyz install --hook-bootstrap; }; then
          # An assertion that always fails keeps this unprepared node out of the cluster.
          mkdir -p /etc/systemd/system/kubelet.service.d
          printf '[Unit]\nAssertPathExists=!/\n' \
            >/etc/systemd/system/kubelet.service.d/nodeprep-install-failed.conf
          systemctl daemon-reload
          exit 1
        fi
        nodeprep apply --name node -c - <<'END'
        apiVersion: nodeprep/v1
        kind: NodePrep
        spec:
          sysctl: {net.core.somaxconn: 8192}
          labels: {team: payments}
        END
