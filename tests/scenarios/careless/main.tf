terraform {
  required_providers {
    careless = { source = "example.test/tests/careless" }
  }
}

# Neither value is ephemeral or sensitive, so only the rule for write-only values can find them.
resource "careless_value" "it" { value_wo = "the first password" }
resource "careless_digest" "it" { value_wo = "the second password" }
