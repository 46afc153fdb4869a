run "written" {
  variables {
    password = "the first password"
    rotation = "1"
  }
}

run "written_checked" {
  command = plan
  module {
    source = "./expect"
  }
  variables {
    path    = "/db/password"
    content = "the first password"
  }
}

run "pinned" {
  variables {
    password = "an ignored password"
    rotation = "1"
  }
}

run "pinned_checked" {
  command = plan
  module {
    source = "./expect"
  }
  variables {
    path    = "/db/password"
    content = "the first password"
  }
}

run "rotated" {
  variables {
    password = "the second password"
    rotation = "2"
  }
}

run "rotated_checked" {
  command = plan
  module {
    source = "./expect"
  }
  variables {
    path    = "/db/password"
    content = "the second password"
  }
}
