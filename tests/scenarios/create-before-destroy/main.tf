variable "round" {
  type = string
}

variable "fail" {
  type    = bool
  default = false
}

variable "content" {
  type    = string
  default = null
}

resource "remotefs_file" "it" {
  path           = "/file"
  inline_content = coalesce(var.content, "round ${var.round}")
  keepers        = { round = var.round }

  lifecycle {
    create_before_destroy = true
  }
}

# Stands between the new file's create and the old one's delete.
resource "terraform_data" "dependent" {
  triggers_replace = remotefs_file.it.revision

  provisioner "local-exec" {
    command = var.fail ? "false" : "true"
  }
}
