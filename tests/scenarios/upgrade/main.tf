# What tests/fixtures/release-0.1/webdav.json was made from.

variable "url" {
  type = string
}

variable "content" {
  type      = string
  default   = "what the release wrote\n"
  ephemeral = true
}

variable "typed" {
  type    = object({ max_retries = optional(number), username = optional(string) })
  default = {}
}

variable "absent" {
  type    = map(string)
  default = null
}

resource "remotefs_directory" "conf" {
  path = "/conf"
}

resource "remotefs_file" "tracked" {
  path           = "${remotefs_directory.conf.path}/tracked"
  inline_content = var.content
}

resource "remotefs_file" "local" {
  path         = "${remotefs_directory.conf.path}/local"
  file_content = "local.txt"
  webdav       = var.absent
}

resource "remotefs_file" "salted" {
  path           = "${remotefs_directory.conf.path}/salted"
  inline_content = var.content
  hash_salt      = "000102030405060708090a0b0c0d0e0f"
}

resource "remotefs_file" "pinned" {
  path           = "${remotefs_directory.conf.path}/pinned"
  inline_content = "pinned: ${var.content}"
  keepers        = { round = "1" }
}

resource "remotefs_file" "sealed" {
  path            = "${remotefs_directory.conf.path}/sealed"
  inline_content  = "sealed: ${var.content}"
  content_version = 1
  recipients      = ["age1jjlk5xwupqdf0542vhs35l5ew7cccr98wy3u02ek7csm63ek7qxsystpxf"]
}

resource "remotefs_tree" "site" {
  path       = "/site"
  source_dir = "site"
}

# Each of these spells its own block in another way.

resource "remotefs_file" "own" {
  path           = "/file"
  inline_content = var.content
  webdav         = { base_url = "${var.url}/own", max_retries = "2" }
}

resource "remotefs_directory" "own" {
  path   = "/directory"
  webdav = tomap({ base_url = "${var.url}/own", max_retries = 2 })
}

resource "remotefs_tree" "own" {
  path       = "/site"
  source_dir = "site"
  webdav     = merge(var.typed, { base_url = "${var.url}/own" })
}

resource "remotefs_identity" "own" {
  name   = "h1"
  webdav = { base_url = var.url, password = null }
}

resource "remotefs_boot_link" "own" {
  path   = remotefs_file.own.path
  webdav = { base_url = sensitive("${var.url}/own") }
}

data "remotefs_directory" "own" {
  path   = remotefs_directory.own.path
  webdav = { base_url = "${var.url}/own" }
}
