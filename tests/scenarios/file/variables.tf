variable "path" {
  type    = string
  default = "/file"
}

variable "content" {
  type      = string
  default   = null
  ephemeral = true
}

variable "base64" {
  type      = string
  default   = null
  ephemeral = true
}

variable "local_file" {
  type    = string
  default = null
}

variable "salt" {
  type    = string
  default = null
}

variable "round" {
  type    = string
  default = null
}

variable "edition" {
  type    = string
  default = null
}

variable "overwrite" {
  type    = bool
  default = null
}

variable "keep" {
  type    = bool
  default = null
}

variable "permissions" {
  type    = string
  default = null
}

variable "owner" {
  type    = object({ name = optional(string), uid = optional(number) })
  default = null
}

variable "group" {
  type    = object({ name = optional(string), gid = optional(number) })
  default = null
}

variable "webdav" {
  type    = map(string)
  default = null
}

variable "provider_webdav" {
  type      = map(string)
  default   = null
  ephemeral = true
}

variable "credentials" {
  type      = map(map(string))
  default   = null
  ephemeral = true
}

variable "sftp" {
  type    = any
  default = null
}

variable "recipients" {
  type    = set(string)
  default = null
}
