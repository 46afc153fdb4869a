# Leaks in: terraform_data.restart.triggers_replace
variable "password" {
  default   = "correct horse battery"
  ephemeral = true
}

resource "remotefs_file" "it" {
  path            = "/app/secret"
  inline_content  = var.password
  content_version = "1"
}

resource "terraform_data" "restart" { triggers_replace = filemd5("${path.module}/password.txt") }
