# Bare-metal hosts that boot Fedora CoreOS from the network, each by its MAC. See docs/netboot.md.

terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
    random   = { source = "hashicorp/random", version = ">= 3.7" }
  }
}

# A davkeep server with this folder's davkeep.toml, from REMOTEFS_*.
provider "remotefs" {}

variable "hosts" {
  description = "Each host's name, and the MAC of the card that it boots from."
  type        = map(string)
  default = {
    node1 = "52:54:00:00:00:05"
    node2 = "52:54:00:00:00:06"
    node3 = "52:54:00:00:00:07"
  }
}

variable "network" {
  description = "The addresses that the hosts boot from."
  type        = string
  default     = "192.0.2.0/24"
}

variable "http_url" {
  description = "Where the hosts find the server's http_listen."
  type        = string
  default     = "http://192.0.2.1:8080"
}

variable "install_device" {
  description = "The disk to erase and install to, such as /dev/sda. Without it, the hosts run from memory."
  type        = string
  default     = null
}

variable "kernel_arguments" {
  description = "More arguments for the kernel that iPXE starts."
  type        = string
  default     = "console=tty0"
}

variable "ssh_keys" {
  description = "Public keys for the user core."
  type        = list(string)
  default     = []
}

variable "generation" {
  description = "Change this for new configs, new secrets and new links."
  type        = string
  default     = "1"
}

locals {
  # iPXE and the server both spell a MAC like 52-54-00-00-00-05.
  macs = {
    for name, mac in var.hosts :
    name => join("-", regexall("[0-9a-f]{2}", lower(mac)))
  }
}

ephemeral "random_password" "join_token" {
  for_each = var.hosts
  length   = 40
  special  = false
}

resource "remotefs_file" "config" {
  for_each        = var.hosts
  path            = "/hosts/${each.key}.ign"
  content_version = var.generation

  inline_content = jsonencode({
    ignition = { version = "3.3.0" }
    passwd = {
      users = length(var.ssh_keys) > 0 ? [{ name = "core", sshAuthorizedKeys = var.ssh_keys }] : []
    }
    storage = {
      # Modes are decimal here: 420 is 0644, and 384 is 0600.
      files = [
        { path = "/etc/hostname", mode = 420, contents = { source = "data:,${each.key}" } },
        { path = "/etc/join-token", mode = 384, contents = { source = "data:,${ephemeral.random_password.join_token[each.key].result}" } },
      ]
    }
  })
}

resource "remotefs_boot_link" "host" {
  for_each = var.hosts
  path     = remotefs_file.config[each.key].path
  mac      = each.value
  from     = var.network
  ttl      = "1h"
  keepers  = { generation = var.generation }
}

# Anyone may read the scripts. They hold no secret and no token.
resource "remotefs_file" "host_script" {
  for_each = local.macs
  path     = "/pub/ipxe/${each.value}.ipxe"
  inline_content = templatefile("${path.module}/host.ipxe.tftpl", {
    images           = "${var.http_url}/pub/fcos"
    pointer          = "${var.http_url}/.davkeep/boot/${each.value}.ign"
    install_device   = var.install_device
    kernel_arguments = var.kernel_arguments
  })
}

resource "remotefs_file" "shared_script" {
  for_each       = toset(["boot.ipxe", "default.ipxe"])
  path           = "/pub/ipxe/${each.key}"
  inline_content = file("${path.module}/${each.key}")
}

output "links" {
  description = "Each host's link, for davkeep links rearm."
  value       = { for name, link in remotefs_boot_link.host : name => link.id }
}
