variable "ttl" {
  type    = string
  default = "1h"
}

ephemeral "remotefs_boot_link" "it" {
  path = "/secret"
  ttl  = var.ttl
}

# Holds the link open until the test writes an exit status into the file `end`.
resource "terraform_data" "machine" {
  provisioner "local-exec" {
    command     = "touch begun; until [ -s end ]; do sleep 0.1; done; exit $(cat end)"
    environment = { TOKEN = ephemeral.remotefs_boot_link.it.token }
  }
}
