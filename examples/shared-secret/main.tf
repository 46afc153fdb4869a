# One generated secret on several hosts, and in no state. The first host's file is the only copy to go by.

terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
    random   = { source = "hashicorp/random", version = ">= 3.7" }
  }
}

# The provider's endpoint, from REMOTEFS_*, is the first host.
provider "remotefs" {}

variable "other_hosts" {
  description = "The WebDAV address of each other host, by name. One that is added later gets the same secret."
  type        = map(string)
  default     = {}
}

variable "rotation" {
  description = "Change this to rotate the secret on all hosts."
  type        = string
  default     = "1"
}

ephemeral "random_password" "secret" {
  length  = 32
  special = false
}

resource "remotefs_file" "origin" {
  path            = "/cluster/secret"
  inline_content  = ephemeral.random_password.secret.result
  content_version = var.rotation
}

# While a write is due, the revision is unknown, so this read waits for it.
ephemeral "remotefs_file" "origin" {
  path     = remotefs_file.origin.path
  revision = remotefs_file.origin.revision
}

resource "remotefs_file" "copy" {
  for_each = var.other_hosts

  webdav                = { base_url = each.value }
  path                  = "/cluster/secret"
  inline_content_base64 = ephemeral.remotefs_file.origin.content_base64

  lifecycle {
    precondition {
      condition     = !remotefs_file.origin.drifted
      error_message = "The secret was edited on the first host. Restore it, or change var.rotation."
    }
  }
}
