# A variant of examples/fleet whose server never sees the password. Copy this folder's files over a
# copy of that one. See docs/sealed.md.

variable "operator" { type = string } # The public half of operator.key.

provider "remotefs" {
  age_identity_path = "operator.key"
}
