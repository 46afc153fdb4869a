//! Writes the man pages and shell completions of all programs into the folder that it is
//! given.
//!
//! It compiles their command lines in, so that the programs themselves need no generator. Those
//! modules are symbolic links, because `cargo package` follows those. A `#[path]` would point
//! outside the package.

#![allow(dead_code, reason = "only the programs read their arguments")]

mod examples;
mod leaks;
mod provider;
#[cfg(test)]
mod reference;
mod server;
mod test;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

fn main() -> Result<()> {
    let folder = std::env::args_os()
        .nth(1)
        .context("give the folder to write to")?;
    let folder = PathBuf::from(folder);
    let man = folder.join("man");
    let completions = folder.join("completions");
    std::fs::create_dir_all(&man)?;
    std::fs::create_dir_all(&completions)?;
    for mut command in [
        server::Arguments::command(),
        provider::Command::command(),
        test::Arguments::command(),
        leaks::Arguments::command(),
    ] {
        let name = command.get_name().to_owned();
        clap_mangen::generate_to(command.clone(), &man)?;
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(shell, &mut command, &name, &completions)?;
        }
    }
    Ok(())
}
