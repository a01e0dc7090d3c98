# A managed node group on the stock image, beside your modules "eks" and "vpc".
# Fill in url and sha256.
module "payments" {
  source  = "terraform-aws-modules/eks/aws//modules/eks-managed-node-group"
  version = "~> 21.0"

  name                   = "payments"
  ami_type               = "AL2023_x86_64_STANDARD"
  cluster_name           = module.eks.cluster_name
  kubernetes_version     = module.eks.cluster_version
  cluster_service_cidr   = module.eks.cluster_service_cidr
  vpc_security_group_ids = [module.eks.node_security_group_id]
  subnet_ids             = module.vpc.private_subnets

  cloudinit_pre_nodeadm = [
    {
      content_type = "text/x-shellscript"
      content      = <<-END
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
        nodeprep apply
      END
    },
    {
      content_type = "application/nodeprep+yaml"
      content      = <<-END
        apiVersion: nodeprep/v1
        kind: NodePrep
        spec:
          sysctl: {net.core.somaxconn: 8192}
          labels: {team: payments}
      END
    },
  ]
}
