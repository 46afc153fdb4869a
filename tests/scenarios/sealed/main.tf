variable "identity" {
  type      = string
  default   = null
  ephemeral = true
}

variable "recipients" {
  type    = set(string)
  default = null
}

variable "content" {
  type      = string
  default   = null
  ephemeral = true
}

variable "edition" {
  type    = string
  default = null
}

variable "on_drift" {
  type    = string
  default = null
}

variable "path" {
  default = "/secret"
}

variable "copies" {
  default = 0
}

provider "remotefs" {
  age_identity = var.identity
}

resource "remotefs_file" "it" {
  path            = var.path
  inline_content  = var.content
  content_version = var.edition
  recipients      = var.recipients
  on_drift        = var.on_drift
}

ephemeral "remotefs_file" "it" {
  count    = var.copies
  path     = remotefs_file.it.path
  revision = remotefs_file.it.revision
}

resource "remotefs_file" "copy" {
  count           = var.copies
  path            = "/copy"
  inline_content  = ephemeral.remotefs_file.it[0].content
  content_version = remotefs_file.it.revision
}
