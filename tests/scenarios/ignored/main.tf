variable "content" {
  type      = string
  ephemeral = true
}

variable "keep" {
  type    = bool
  default = null
}

variable "edition" {
  type    = string
  default = null
}

resource "remotefs_file" "it" {
  path            = "/file"
  inline_content  = var.content
  keep_on_destroy = var.keep
  content_version = var.edition

  lifecycle {
    ignore_changes = [inline_content]
  }
}
