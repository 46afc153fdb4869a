variable "ttls" {
  type = map(string)
}

resource "remotefs_identity" "host" {
  for_each = var.ttls
  name     = each.key
  groups   = ["db"]
  ttl      = each.value
}
