variable "exclude" {
  type    = set(string)
  default = null
}

resource "remotefs_tree" "outer" {
  path       = "/site"
  source_dir = "source"
  exclude    = var.exclude
}

resource "remotefs_tree" "inner" {
  path       = "/site/docs"
  source_dir = "source/docs"
}
