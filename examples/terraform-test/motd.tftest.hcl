run "writes_the_file" {
  variables {
    greeting = "Hello"
  }

  assert {
    condition     = data.remotefs_file.motd.content == "Hello\n"
    error_message = "The server does not have the greeting."
  }
}

run "rewrites_it_when_the_greeting_changes" {
  variables {
    greeting = "Goodbye"
  }

  assert {
    condition     = data.remotefs_file.motd.content == "Goodbye\n"
    error_message = "The file was not written again."
  }
}
