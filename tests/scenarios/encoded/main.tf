# The test adds `local.stacks`: these secrets, each through some of Terraform's functions.
variable "line" {
  type = string
}

variable "lines" {
  type = string
}

resource "terraform_data" "it" {
  input = local.stacks
}
