//! Checks that `docs/commands.md` matches `--help`. `BLESS=1 cargo test --workspace reference`
//! rewrites it.

use clap::{Command, CommandFactory};

/// It leaves out what the page has said before: each flag is described once.
fn describe(command: &Command, page: &mut String) {
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let help = command.clone().render_help().to_string();
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let earlier = Vec::from_iter(page.lines().map(words));
    let (mut lines, mut repeated) = (Vec::new(), Vec::new());
    for line in help.trim().lines().map(str::trim_end) {
        match line.split_whitespace().next() {
            Some("-h," | "-V," | "help") => {}
            Some(flag) if flag.starts_with("--") && earlier.contains(&words(line)) => {
                repeated.push(format!("`{flag}`"))
            }
            _ => lines.push(line),
        }
    }
    let text = lines.join("\n") + "\n\n";
    let is_shown = |part: &&str| {
        !matches!(*part, "" | "Options:")
            && !part.starts_with("Commands:")
            && !part.starts_with("Example")
    };
    let parts = Vec::from_iter(text.split("\n\n").filter(is_shown));
    *page += &format!("\n## {name}\n\n```text\n{}\n```\n", parts.join("\n\n"));
    if !repeated.is_empty() {
        *page += &format!("\nAs above: {}.\n", repeated.join(", "));
    }
    let subcommands = command.get_subcommands();
    for subcommand in subcommands.filter(|it| !it.is_hide_set() && it.get_name() != "help") {
        describe(subcommand, page);
    }
}

#[test]
fn the_reference_matches_the_commands() {
    let mut page =
        "# Commands\n\n<!-- This page is generated from the programs' help. -->\n\nEach command has `--help`, with examples.\n".to_owned();
    for mut command in [
        crate::server::Arguments::command(),
        crate::provider::Command::command(),
        crate::test::Arguments::command(),
        crate::leaks::Arguments::command(),
    ] {
        command.build();
        describe(&command, &mut page);
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
    if std::env::var_os("BLESS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "docs/commands.md is out of date; run `BLESS=1 cargo test --workspace reference`"
    );
}
