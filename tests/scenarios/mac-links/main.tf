variable "paths" {
  type    = map(string)
  default = { a = "/a.ign" }
}

variable "round" {
  default = "1"
}

resource "remotefs_boot_link" "host" {
  for_each = var.paths
  path     = each.value
  mac      = "52:54:00:0a:00:05"
  from     = "127.0.0.0/8"
  keepers  = { round = var.round }

  lifecycle {
    create_before_destroy = true
  }
}
