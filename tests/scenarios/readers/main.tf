variable "path" {
  type    = string
  default = "/in/text é.txt"
}

data "remotefs_file" "text" {
  path = var.path
}

data "remotefs_file" "bytes" {
  path = "/in/bytes"
}

data "remotefs_directory" "in" {
  path = "/in"
}

ephemeral "remotefs_file" "secret" {
  path = "/secret"
}

resource "remotefs_file" "copy" {
  path                  = "/copy"
  inline_content_base64 = ephemeral.remotefs_file.secret.content_base64
  content_version       = 1
}
