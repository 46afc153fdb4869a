variable "path" {
  type    = string
  default = "/a/b"
}

variable "permissions" {
  type    = string
  default = null
}

resource "remotefs_directory" "it" {
  path        = var.path
  permissions = var.permissions
}

resource "remotefs_file" "inside" {
  path           = "${remotefs_directory.it.path}/managed"
  inline_content = "managed"
}
