# Terraform merges each of these into the resource of the same name in main.tf.
resource "remotefs_file" "password" {
  recipients = [var.operator]
}

resource "remotefs_file" "canary" {
  recipients = concat([var.operator], [
    for host in remotefs_identity.host : host.recipient if contains(host.groups, "canary")
  ])
}

resource "remotefs_file" "app" {
  recipients = concat([var.operator], [
    for host in remotefs_identity.host : host.recipient if contains(host.groups, "app")
  ])
}
