# Leaks in: random_password.db.result
resource "random_password" "db" { length = 24 }

resource "remotefs_file" "it" {
  path           = "/app/secret"
  inline_content = "postgres://app:${urlencode(random_password.db.result)}@db/app"
}
