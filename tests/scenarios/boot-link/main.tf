variable "ttl" {
  type    = string
  default = "1h"
}

variable "round" {
  type    = string
  default = "1"
}

variable "mac" {
  type    = string
  default = null
}

variable "from" {
  type    = string
  default = null
}

resource "remotefs_boot_link" "it" {
  path    = "/hosts/a b.ign"
  ttl     = var.ttl
  uses    = 2
  mac     = var.mac
  from    = var.from
  keepers = { round = var.round }
}
