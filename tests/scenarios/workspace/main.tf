# The model-based test adds the provider block, the files and the trees.

variable "supplied" {
  type      = string
  ephemeral = true
}

variable "identity" {
  type      = string
  ephemeral = true
}

variable "before" {
  default = "0"
}

variable "after" {
  default = "0"
}

ephemeral "random_password" "shared" {
  length = 32
}

ephemeral "random_password" "own" {
  length = 32
}

resource "terraform_data" "before" {
  triggers_replace = var.before

  provisioner "local-exec" {
    command = "test ! -e fail-before"
  }
}
