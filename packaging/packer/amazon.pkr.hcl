packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
    }
  }
}

source "amazon-ebs" "eks" {
  region        = var.region
  instance_type = local.instance_type
  ami_name      = "nodeprep-${var.family}-${var.architecture}-${var.kubernetes_version}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  imds_support  = "v2.0"

  source_ami_filter {
    owners             = ["amazon"]
    most_recent        = true
    include_deprecated = var.family == "al2"
    filters            = { name = local.source_image }
  }

  metadata_options {
    http_endpoint = "enabled"
    http_tokens   = "required"
  }

  ssh_username              = "ec2-user"
  ssh_clear_authorized_keys = true
  temporary_key_pair_type   = "ed25519"

  tags = { source_ami = "{{ .SourceAMIName }}" }
}
