variable "rotation" {
  default = "1"
}

variable "log" {
  default = "info"
}

ephemeral "random_password" "db" {
  length = 32
}

resource "remotefs_file" "db" {
  path            = "/origin/db"
  inline_content  = ephemeral.random_password.db.result
  content_version = var.rotation
}

ephemeral "remotefs_file" "db" {
  path     = remotefs_file.db.path
  revision = remotefs_file.db.revision
}

resource "remotefs_file" "env" {
  path           = "/shared/app/env"
  inline_content = "LOG=${var.log}\nDB_PASSWORD=${ephemeral.remotefs_file.db.content}\n"
}
