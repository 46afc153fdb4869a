ephemeral "random_password" "each" {
  count  = 6
  length = 24
}

resource "remotefs_file" "each" {
  count           = 6
  path            = "/${count.index}"
  inline_content  = ephemeral.random_password.each[count.index].result
  content_version = 1
  overwrite       = false
}
