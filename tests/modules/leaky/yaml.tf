# Leaks in: random_password.db.result
resource "random_password" "db" { length = 24 }

resource "remotefs_file" "it" {
  path           = "/app/secret"
  inline_content = yamlencode({ db = { password = random_password.db.result } })
}
