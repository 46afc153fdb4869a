variable "url" {
  type = string
}

import {
  to = remotefs_directory.conf
  id = "${var.url}/conf/"
}

import {
  to = remotefs_file.secret
  id = "${var.url}/conf/the%20secret"
}

import {
  to = remotefs_file.same
  id = "/conf/same"
}

import {
  to = remotefs_file.other
  id = "conf/other"
}
