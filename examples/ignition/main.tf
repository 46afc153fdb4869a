# A machine's Ignition config with a secret inside, and the link by which only that machine gets it.

terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
    random   = { source = "hashicorp/random", version = ">= 3.7" }
  }
}

# A davkeep server with a boot listener, from REMOTEFS_*.
provider "remotefs" {}

variable "hostname" {
  type    = string
  default = "web1"
}

variable "ssh_keys" {
  description = "Public keys for the user core."
  type        = list(string)
  default     = []
}

variable "generation" {
  description = "Change this for a new config and a new link, to build the machine again."
  type        = string
  default     = "1"
}

ephemeral "random_password" "join_token" {
  length  = 40
  special = false
}

resource "remotefs_file" "config" {
  path            = "/hosts/${var.hostname}/config.ign"
  content_version = var.generation

  inline_content = jsonencode({
    ignition = { version = "3.3.0" }
    passwd   = { users = [{ name = "core", sshAuthorizedKeys = var.ssh_keys }] }
    storage = {
      # Modes are decimal here: 420 is 0644, and 384 is 0600.
      files = [
        { path = "/etc/hostname", mode = 420, contents = { source = "data:,${var.hostname}" } },
        { path = "/etc/join-token", mode = 384, contents = { source = "data:,${ephemeral.random_password.join_token.result}" } },
      ]
    }
  })
}

resource "remotefs_boot_link" "config" {
  path    = remotefs_file.config.path
  ttl     = "1h"
  keepers = { generation = var.generation }
}

output "pointer_config" {
  description = "The machine's user data."
  value       = remotefs_boot_link.config.pointer_config
  sensitive   = true
}
