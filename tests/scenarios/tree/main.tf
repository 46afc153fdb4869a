variable "path" {
  default = "/site"
}

variable "exclude" {
  type    = set(string)
  default = null
}

resource "remotefs_tree" "it" {
  path       = var.path
  source_dir = "source"
  exclude    = var.exclude
}
