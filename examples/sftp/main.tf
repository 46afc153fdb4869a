# A configuration file and a generated secret on a host that has only sshd.

terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
    random   = { source = "hashicorp/random", version = ">= 3.7" }
  }
}

variable "host" {
  description = "host_key is the host's public key or its fingerprint; without it, your known_hosts decides."
  type = object({
    host             = string
    port             = optional(number)
    username         = string
    base_path        = optional(string, "/srv")
    private_key_path = optional(string, "~/.ssh/id_ed25519")
    host_key         = optional(string)
  })
}

provider "remotefs" {
  sftp = var.host
}

resource "remotefs_directory" "app" {
  path        = "/app"
  permissions = "0750"
}

resource "remotefs_file" "config" {
  path           = "${remotefs_directory.app.path}/config.toml"
  inline_content = "debug = false\n"
  permissions    = "0640"
}

ephemeral "random_password" "token" {
  length = 32
}

# A pinned file is 0600 unless you say otherwise.
resource "remotefs_file" "token" {
  path            = "${remotefs_directory.app.path}/token"
  inline_content  = ephemeral.random_password.token.result
  content_version = 1
}
