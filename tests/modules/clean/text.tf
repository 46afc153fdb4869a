resource "remotefs_file" "it" {
  path           = "/etc/motd"
  inline_content = "Welcome to db.internal\n"
}

resource "remotefs_file" "name" {
  path           = "/etc/hostname"
  inline_content = "db.internal"
}

output "host" { value = "db.internal" }
