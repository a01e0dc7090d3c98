#cloud-config
# For an image of either family that holds nodeprep. Fill in the cluster's four details.
write_files:
  - path: /etc/nodeprep/config.d/50-node.yaml
    content: |
      apiVersion: nodeprep/v1
      kind: NodePrep
      spec:
        sysctl: {net.core.somaxconn: 8192}
        labels: {team: payments}
runcmd:
  - >-
    nodeprep bootstrap my-cluster
    --apiserver-endpoint https://API_SERVER_ENDPOINT
    --b64-cluster-ca CERTIFICATE_AUTHORITY
    --service-ipv4-cidr 10.100.0.0/16
