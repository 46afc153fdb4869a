variable "url" {
  type = string
}

import {
  to       = remotefs_directory.conf
  identity = { url = "${var.url}/conf" }
}

import {
  to       = remotefs_file.secret
  identity = { url = "${var.url}/conf/the%20secret" }
}

import {
  to       = remotefs_file.same
  identity = { url = "${var.url}/conf/same", hash_salt = "000102030405060708090a0b0c0d0e0f" }
}

import {
  to       = remotefs_file.other
  identity = { url = "${var.url}/conf/other" }
}
