# Leaks in: random_password.db.result
resource "random_password" "db" { length = 24 }

resource "remotefs_file" "it" {
  path           = "/boot/a.ign"
  inline_content = jsonencode({ ignition = { version = "3.3.0" }, storage = { files = [{ path = "/etc/db", contents = { source = "data:;base64,${base64encode(random_password.db.result)}" } }] } })
}
