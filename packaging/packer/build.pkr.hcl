build {
  sources = ["source.amazon-ebs.eks"]

  provisioner "shell" {
    inline          = ["mkdir -m 700 nodeprep-build"]
    execute_command = "sh {{ .Path }}"
  }

  provisioner "file" {
    source      = var.rpm
    destination = "nodeprep-build/nodeprep.rpm"
  }

  provisioner "file" {
    sources     = ["${path.root}/bake", "${path.root}/config.d"]
    destination = "nodeprep-build/"
  }

  # Through bash, since a hardened image mounts /tmp noexec.
  provisioner "shell" {
    script          = "${path.root}/install.sh"
    execute_command = "sudo bash {{ .Path }} ${var.hook_bootstrap ? "--hook-bootstrap" : ""}"
  }

  # Your own provisioners go here.

  provisioner "shell" {
    script          = "${path.root}/seal.sh"
    execute_command = "sudo bash {{ .Path }}"
  }
}
