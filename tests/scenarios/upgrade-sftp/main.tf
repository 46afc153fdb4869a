# What tests/fixtures/release-0.1/sftp.json was made from.

variable "sftp" {
  type = any
}

resource "remotefs_directory" "conf" {
  path = "/conf"
  sftp = tomap(var.sftp)
}

resource "remotefs_file" "tracked" {
  path           = "${remotefs_directory.conf.path}/tracked"
  inline_content = "tracked over SFTP\n"
  sftp           = var.sftp
}

resource "remotefs_file" "pinned" {
  path            = "${remotefs_directory.conf.path}/pinned"
  inline_content  = "pinned over SFTP\n"
  content_version = 1
  sftp = merge(var.sftp, {
    jump = { host = var.sftp.host, port = tostring(var.sftp.port), host_key = var.sftp.host_key }
  })
}

resource "remotefs_tree" "site" {
  path       = "/site"
  source_dir = "site"
  sftp       = var.sftp
}
