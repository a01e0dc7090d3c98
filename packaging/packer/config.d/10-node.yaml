# Copied to /etc/nodeprep/config.d. Every node converges to it on every boot.
apiVersion: nodeprep/v1
kind: NodePrep
spec:
  sysctl: {net.core.somaxconn: 8192}
  labels:
    example.com/life-cycle: {metadata: instance-life-cycle}
