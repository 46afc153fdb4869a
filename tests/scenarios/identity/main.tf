variable "name" {
  type    = string
  default = "h1"
}

variable "groups" {
  type    = set(string)
  default = null
}

variable "ttl" {
  type    = string
  default = null
}

variable "base_url" {
  type    = string
  default = null
}

resource "remotefs_identity" "it" {
  name   = var.name
  groups = var.groups
  ttl    = var.ttl
  webdav = var.base_url == null ? null : { base_url = var.base_url }
}
