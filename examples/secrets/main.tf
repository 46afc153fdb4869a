terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
    random   = { source = "hashicorp/random", version = ">= 3.7" }
  }
}

# The server and the credentials come from REMOTEFS_*, which `davkeep run` and `davkeep env` set.
provider "remotefs" {}

variable "rotation" {
  description = "Change this to rotate the password."
  type        = string
  default     = "1"
}

# A new password at every run, which Terraform never stores.
ephemeral "random_password" "db" {
  length  = 32
  special = false
}

# The keeper pins the file: it is written once, and again only when the keeper changes.
resource "remotefs_file" "db_password" {
  path           = "/app/db-password"
  inline_content = ephemeral.random_password.db.result
  keepers        = { rotation = var.rotation }
}

output "url" {
  value = remotefs_file.db_password.url
}
