ephemeral "remotefs_boot_link" "it" {
  path = "/secret"
  ttl  = "3s"
}

# A machine that takes longer to boot than the link's ttl. The test says when it has booted.
resource "terraform_data" "machine" {
  provisioner "local-exec" {
    command = <<-END
      touch ../booting
      for _ in $(seq 1200); do [ -e ../booted ] && break; sleep 0.1; done
      printf 'Authorization: Bearer %s' "$TOKEN" |
        curl --fail --silent --header @- --cacert "$REMOTEFS_CA_FILE_PATH" --output ../fetched "$URL"
      printf %s "$TOKEN" >../token
    END
    environment = {
      URL   = ephemeral.remotefs_boot_link.it.url
      TOKEN = ephemeral.remotefs_boot_link.it.token
    }
  }
}
