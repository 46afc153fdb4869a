variable "round" {
  default = "1"
}

variable "fail" {
  default = false
}

# A replacement of this stands between the old file's delete and the new one's create.
resource "terraform_data" "dependency" {
  triggers_replace = var.round

  provisioner "local-exec" {
    command = var.fail ? "false" : "true"
  }
}

ephemeral "random_password" "it" {
  length = 32
}

resource "remotefs_file" "it" {
  path           = "/file"
  inline_content = ephemeral.random_password.it.result
  keepers        = { round = var.round }
  depends_on     = [terraform_data.dependency]

  lifecycle {
    create_before_destroy = false
  }
}
