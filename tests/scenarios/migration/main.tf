variable "content" {
  type    = string
  default = "hello\n"
}

resource "remotefs_directory" "conf" {
  path = "/conf"
}

resource "remotefs_file" "plain" {
  path           = "/conf/plain.txt"
  inline_content = var.content
}

resource "remotefs_file" "salted" {
  path           = "/conf/salted.txt"
  inline_content = var.content
  hash_salt      = "000102030405060708090a0b0c0d0e0f"
}

resource "remotefs_file" "kept" {
  path           = "/conf/kept.txt"
  inline_content = var.content
  keepers        = { round = "1" }
}
