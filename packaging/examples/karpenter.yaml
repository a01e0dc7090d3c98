# Nodes from the image that packaging/packer builds. Karpenter adds the cluster's details itself.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: nodeprep
spec:
  role: KarpenterNodeRole-my-cluster
  amiFamily: AL2023
  amiSelectorTerms:
    - name: nodeprep-al2023-*
      owner: self
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: my-cluster}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: my-cluster}
  userData: |
    MIME-Version: 1.0
    Content-Type: multipart/mixed; boundary="NODEPREP"

    --NODEPREP
    Content-Type: application/nodeprep+yaml

    apiVersion: nodeprep/v1
    kind: NodePrep
    spec:
      sysctl: {net.core.somaxconn: 8192}
      labels: {team: payments}

    --NODEPREP--
