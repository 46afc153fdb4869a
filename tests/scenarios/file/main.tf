resource "remotefs_file" "it" {
  path                  = var.path
  inline_content        = var.content
  inline_content_base64 = var.base64
  file_content          = var.local_file
  hash_salt             = var.salt
  keepers               = var.round == null ? null : { round = var.round }
  content_version       = var.edition
  recipients            = var.recipients
  overwrite             = var.overwrite
  keep_on_destroy       = var.keep
  permissions           = var.permissions
  owner                 = var.owner
  group                 = var.group
  webdav                = var.webdav
  sftp                  = var.sftp
}
