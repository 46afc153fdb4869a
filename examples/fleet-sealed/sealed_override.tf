# Terraform merges this into the resource of the same name in main.tf.
resource "remotefs_file" "password" {
  recipients = concat([var.operator], [
    for host in remotefs_identity.host : host.recipient if contains(host.groups, "db")
  ])
}
