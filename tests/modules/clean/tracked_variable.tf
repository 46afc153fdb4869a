variable "password" {
  default   = "correct horse battery"
  ephemeral = true
}

resource "remotefs_file" "it" {
  path           = "/app/secret"
  inline_content = yamlencode({ password = var.password })
}
