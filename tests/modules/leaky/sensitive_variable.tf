# Leaks in: var.password
variable "password" {
  default   = "correct horse battery"
  sensitive = true
}

resource "remotefs_file" "it" {
  path           = "/app/secret"
  inline_content = var.password
}
