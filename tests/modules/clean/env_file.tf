variable "host" { default = "db.internal" }

ephemeral "random_password" "db" { length = 24 }

resource "remotefs_file" "it" {
  path            = "/app/secret"
  inline_content  = "HOST=${var.host}\nPASSWORD=${ephemeral.random_password.db.result}\n"
  content_version = "1"
}

output "host" { value = var.host }
