# Leaks in: local_sensitive_file.it.content
resource "local_sensitive_file" "it" {
  filename = "redis.conf"
  content  = "requirepass correct-horse-battery"
}
