# A file in /etc on a machine that may still be starting, reached as `ssh HOST` would reach it.

terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
  }
}

variable "host" {
  description = "A name that your ssh_config knows."
  type        = string
}

variable "ssh_config" {
  default = "~/.ssh/config"
}

variable "sftp_server" {
  description = "Debian and Ubuntu have it at /usr/lib/openssh/sftp-server."
  default     = "/usr/libexec/openssh/sftp-server"
}

variable "etc" {
  default = "/etc"
}

provider "remotefs" {
  sftp = {
    host          = var.host
    ssh_config    = var.ssh_config
    sftp_command  = "sudo ${var.sftp_server}"
    wait_for_host = "5m"
  }
}

resource "remotefs_file" "motd" {
  path           = "${var.etc}/motd.d/welcome"
  inline_content = "This machine is managed with Terraform.\n"
}
