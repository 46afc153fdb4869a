variable "versions" {
  description = "The version of each file, by its name."
  type        = map(string)
}

variable "supplied" {
  type      = string
  default   = null
  ephemeral = true
}

ephemeral "random_password" "it" {
  length = 32
}

locals {
  password = coalesce(var.supplied, ephemeral.random_password.it.result)
}

resource "remotefs_file" "each" {
  for_each        = var.versions
  path            = "/${each.key}"
  inline_content  = each.key == "env" ? "PASSWORD=${local.password}\n" : local.password
  content_version = each.value
}
