variable "ttl" {
  type    = string
  default = "1h"
}

variable "round" {
  type    = string
  default = "1"
}

resource "remotefs_boot_link" "it" {
  path    = "/hosts/a b.ign"
  ttl     = var.ttl
  uses    = 2
  keepers = { round = var.round }
}
