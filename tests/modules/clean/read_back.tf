ephemeral "random_password" "db" { length = 24 }

resource "remotefs_file" "it" {
  path            = "/app/secret"
  inline_content  = ephemeral.random_password.db.result
  content_version = "1"
}

ephemeral "remotefs_file" "it" {
  path     = remotefs_file.it.path
  revision = remotefs_file.it.revision
}

resource "remotefs_file" "redis" {
  path           = "/app/redis.conf"
  inline_content = "requirepass ${ephemeral.remotefs_file.it.content}"
}
