ephemeral "random_password" "secret" {
  length = 32
}

resource "remotefs_directory" "conf" {
  path = "/conf"
}

resource "remotefs_file" "secret" {
  path           = "/conf/the secret"
  inline_content = ephemeral.random_password.secret.result
  keepers        = { round = "1" }
}

resource "remotefs_file" "same" {
  path           = "conf/same"
  inline_content = "as configured"
}

resource "remotefs_file" "other" {
  path           = "/conf/other"
  inline_content = "as configured"
}
