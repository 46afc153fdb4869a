ephemeral "remotefs_boot_link" "it" {
  path = "/a.ign"
  mac  = "52:54:00:0a:00:05"
  from = "127.0.0.0/8"
}
