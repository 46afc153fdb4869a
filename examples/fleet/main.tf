# One password, an env file that is made from it, a canary, and then the other hosts. See docs/hosts.md.
terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
    random   = { source = "hashicorp/random", version = ">= 3.7" }
  }
}

variable "rotation" { default = "1" } # Change this for a new password.
variable "timeout" { default = "5m" } # How long each stage may take.

ephemeral "random_password" "db" {
  length  = 32
  special = false
}

# The origin: the one place where the password is kept. No host may read it.
resource "remotefs_file" "password" {
  path            = "/origin/db"
  inline_content  = ephemeral.random_password.db.result
  content_version = var.rotation
}

ephemeral "remotefs_file" "password" {
  path     = remotefs_file.password.path
  revision = remotefs_file.password.revision
}

locals { env = "LOG=info\nDB_PASSWORD=${ephemeral.remotefs_file.password.content}\n" }

resource "remotefs_file" "canary" {
  path           = "/shared/canary/env"
  inline_content = local.env
}

resource "remotefs_rollout" "canary" {
  files      = { (remotefs_file.canary.path) = remotefs_file.canary.revision }
  hosts      = ["group:canary"]
  timeout    = var.timeout
  depends_on = [remotefs_identity.host]
}

resource "remotefs_file" "app" {
  path           = "/shared/app/env"
  inline_content = local.env
  depends_on     = [remotefs_rollout.canary]
}

resource "remotefs_rollout" "app" {
  files   = { (remotefs_file.app.path) = remotefs_file.app.revision }
  hosts   = ["group:app"]
  timeout = var.timeout
}
