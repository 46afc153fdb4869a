variable "release" {
  default = "1"
}

variable "exclude" {
  type    = set(string)
  default = null
}

resource "remotefs_tree" "it" {
  path            = "/site"
  source_dir      = "source"
  exclude         = var.exclude
  content_version = var.release
}
