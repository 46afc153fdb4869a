resource "remotefs_file" "climbs" {
  path = "/a/../b"
}

resource "remotefs_file" "control" {
  path = "/a\nb"
}

resource "remotefs_file" "root" {
  path = "//"
}

resource "remotefs_file" "salt" {
  path      = "/a"
  hash_salt = "pepper"
}

resource "remotefs_file" "base64" {
  path                  = "/a"
  inline_content_base64 = "not base64!"
}

resource "remotefs_file" "two" {
  path           = "/a"
  inline_content = "one"
  file_content   = "two.txt"
}

resource "remotefs_directory" "mode" {
  path        = "/a"
  permissions = "rwx"
}

resource "remotefs_file" "password" {
  path = "/a"
  webdav = {
    base_url = "https://files.example.test"
    password = "in the wrong place"
  }
}

resource "remotefs_file" "url" {
  path   = "/a"
  webdav = { base_url = "https://user:password@files.example.test" }
}
