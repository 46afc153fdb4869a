# Rotates a PostgreSQL password with no moment at which a host's login fails. See docs/hosts.md.
# The postgresql provider reads PGHOST, PGPORT, PGUSER and PGPASSWORD.
terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs   = { source = "terraform.local/davkeep/remotefs" }
    random     = { source = "hashicorp/random", version = ">= 3.7" }
    postgresql = { source = "cyrilgdn/postgresql", version = ">= 1.26" }
  }
}

variable "rotation" { default = 1 }   # Add one, and only after the last apply has succeeded.
variable "timeout" { default = "5m" } # How long each stage may take.

locals {
  # Two roles take turns. Each has the number of the last rotation that was its own.
  versions = { app_even = floor(var.rotation / 2) * 2, app_odd = floor((var.rotation - 1) / 2) * 2 + 1 }
  role     = var.rotation % 2 == 0 ? "app_even" : "app_odd"
  env      = "PGUSER=${local.role}\nPGPASSWORD=${ephemeral.remotefs_file.password[local.role].content}\n"
}

ephemeral "random_password" "role" {
  for_each = local.versions
  length   = 32
  special  = false
}

resource "remotefs_file" "password" {
  for_each        = local.versions
  path            = "/origin/${each.key}"
  inline_content  = ephemeral.random_password.role[each.key].result
  content_version = each.value
}

ephemeral "remotefs_file" "password" {
  for_each = local.versions
  path     = remotefs_file.password[each.key].path
  revision = remotefs_file.password[each.key].revision
}

resource "postgresql_role" "app" {
  for_each            = local.versions
  name                = each.key
  login               = true
  password_wo         = ephemeral.remotefs_file.password[each.key].content
  password_wo_version = remotefs_file.password[each.key].revision
}

resource "remotefs_file" "canary" {
  path           = "/shared/canary/env"
  inline_content = local.env
  depends_on     = [postgresql_role.app]
}

resource "remotefs_rollout" "canary" {
  files   = { (remotefs_file.canary.path) = remotefs_file.canary.revision }
  hosts   = ["group:canary"]
  timeout = var.timeout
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
