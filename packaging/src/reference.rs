//! Checks that `docs/commands.md` matches `--help`. `BLESS=1 cargo test --workspace reference`
//! rewrites it.

use clap::{Command, CommandFactory};

fn describe(command: &Command, page: &mut String) {
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let help = command.clone().render_help().to_string();
    let lines: Vec<&str> = help.trim().lines().map(str::trim_end).collect();
    *page += &format!("\n## {name}\n\n```text\n{}\n```\n", lines.join("\n"));
    let subcommands = command.get_subcommands();
    for subcommand in subcommands.filter(|it| !it.is_hide_set() && it.get_name() != "help") {
        describe(subcommand, page);
    }
}

#[test]
fn the_reference_matches_the_commands() {
    let mut page =
        "# Commands\n\n<!-- This page is generated from the programs' help. -->\n".to_owned();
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
