variable "round" {
  type    = string
  default = null
}

variable "edition" {
  type    = number
  default = null
}

ephemeral "random_password" "secret" {
  length = 32
}

resource "remotefs_file" "secret" {
  path            = "/secret"
  inline_content  = ephemeral.random_password.secret.result
  keepers         = var.round == null ? null : { round = var.round }
  content_version = var.edition
}
