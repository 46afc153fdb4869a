# A password that is sealed to the operator and to the hosts in db.

variable "hosts" {
  type    = map(set(string))
  default = { h1 = ["db"] }
}

variable "operators" {
  type = list(string)
}

variable "password" {
  type      = string
  ephemeral = true
}

variable "rotation" {
  type    = string
  default = "1"
}

provider "remotefs" {
  age_identity_path = "operator.key"
}

resource "remotefs_identity" "host" {
  for_each = var.hosts
  name     = each.key
  groups   = each.value
}

resource "remotefs_file" "password" {
  path            = "/password"
  inline_content  = var.password
  content_version = var.rotation == "none" ? null : var.rotation
  recipients = concat(var.operators, [
    for host in remotefs_identity.host : host.recipient if contains(host.groups, "db")
  ])
}
