# Leaks in: data.remotefs_file.it.content
ephemeral "random_password" "db" { length = 24 }

resource "remotefs_file" "it" {
  path            = "/app/secret"
  inline_content  = ephemeral.random_password.db.result
  content_version = "1"
}

data "remotefs_file" "it" {
  path       = remotefs_file.it.path
  depends_on = [remotefs_file.it]
}
