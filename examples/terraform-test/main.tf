# A module under test. Run: terraform init && davkeep run -- terraform test

terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
  }
}

variable "password" {
  type      = string
  ephemeral = true
}

variable "rotation" {
  type = string
}

resource "remotefs_file" "password" {
  path            = "/db/password"
  inline_content  = var.password
  content_version = var.rotation
}
