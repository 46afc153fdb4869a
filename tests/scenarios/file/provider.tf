provider "remotefs" {
  webdav      = var.provider_webdav
  credentials = var.credentials
}
