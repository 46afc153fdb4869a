# Leaks in: output.password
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

output "password" { value = base64encode(nonsensitive(data.remotefs_file.it.content)) }
