# Fails unless a file on the server has the expected content. Neither reaches state.
# An `assert` cannot see an ephemeral resource, so this is a postcondition.

terraform {
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
  }
}

variable "path" {
  type = string
}

variable "content" {
  type      = string
  ephemeral = true
}

ephemeral "remotefs_file" "actual" {
  path = var.path

  lifecycle {
    postcondition {
      condition     = self.content == var.content
      error_message = "The file does not have the expected content."
    }
  }
}
