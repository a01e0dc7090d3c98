variable "family" {
  description = "Which EKS image to start from."
  type        = string
  default     = "al2023"

  validation {
    condition     = contains(["al2", "al2023"], var.family)
    error_message = "The family must be al2 or al2023."
  }
}

variable "architecture" {
  type    = string
  default = "x86_64"

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "The architecture must be x86_64 or arm64."
  }
}

variable "kubernetes_version" {
  description = "Such as 1.32, which is the last that has an al2 image."
  type        = string
}

variable "rpm" {
  description = "The package that `make rpm` built."
  type        = string
}

variable "region" {
  type    = string
  default = env("AWS_REGION")
}

variable "hook_bootstrap" {
  description = "Whether calls of /etc/eks/bootstrap.sh go through nodeprep."
  type        = bool
  default     = true
}

locals {
  image_prefixes = {
    al2    = { x86_64 = "amazon-eks-node", arm64 = "amazon-eks-arm64-node" }
    al2023 = { x86_64 = "amazon-eks-node-al2023-x86_64-standard", arm64 = "amazon-eks-node-al2023-arm64-standard" }
  }
  source_image  = "${local.image_prefixes[var.family][var.architecture]}-${var.kubernetes_version}-v*"
  instance_type = var.architecture == "arm64" ? "m7g.large" : "m6i.large"
}
