# Leaks in: remotefs_file.it.keepers
variable "password" {
  default   = "correct horse battery"
  ephemeral = true
}

resource "remotefs_file" "it" {
  path           = "/app/secret"
  inline_content = var.password
  keepers        = { password = file("${path.module}/password.txt") }
}
