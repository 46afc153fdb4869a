# A secret for a virtual machine that has no network, and whose host key nobody knows yet.

terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
  }
}

variable "guest" {
  description = "host is vsock/CID under QEMU, and vsock-mux/PATH under Firecracker or Cloud Hypervisor."
  type = object({
    host             = string
    username         = optional(string, "root")
    base_path        = optional(string, "/run")
    private_key_path = optional(string, "~/.ssh/id_ed25519")
  })
}

variable "token" {
  type      = string
  ephemeral = true
}

provider "remotefs" {
  sftp = merge(var.guest, { trust_hypervisor = true, wait_for_host = "2m" })
}

resource "remotefs_file" "token" {
  path            = "/app/token"
  inline_content  = var.token
  content_version = 1
}
