# Leaks in: remotefs_file.it.content_version
variable "password" {
  default   = "correct horse battery"
  ephemeral = true
}

resource "remotefs_file" "it" {
  path            = "/app/secret"
  inline_content  = var.password
  content_version = filesha256("${path.module}/password.txt")
}
