//! `davkeep-test`: runs a module's steps with each CLI, and checks that it keeps its secrets.

mod copy;
mod file;
mod output;
mod run;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::signal::unix::{SignalKind, signal};

pub(crate) use copy::copy_module;
use file::TestFile;
use output::{Output, Verdict};
use run::Run;

use crate::cli::{Cli, find_program};
use crate::error::{Error, Result};

pub struct Options {
    pub folders: Vec<PathBuf>,
    /// By default, Terraform and OpenTofu, whichever can be found.
    pub programs: Vec<PathBuf>,
    pub junit: Option<PathBuf>,
    pub keep: bool,
}

/// Returns the exit status: 0, 1 for a failure or a leak, or 2 if something could not be checked.
pub fn test_modules(options: &Options) -> Result<u8> {
    let programs = programs(&options.programs)?;
    let files: Result<Vec<TestFile>> = options
        .folders
        .iter()
        .map(|it| TestFile::read(it))
        .collect();
    let files = files?;
    let interrupts = count_interrupts()?;
    let mut output = Output::start();
    for (folder, file) in options.folders.iter().zip(&files) {
        for program in programs
            .iter()
            .take_while(|_| interrupts.load(Ordering::Relaxed) == 0)
        {
            let name = program.file_name().unwrap_or_default().display();
            output.begin(format!("{} on {name}", folder.display()));
            match Run::start(folder, file, program, &interrupts) {
                Ok(run) => run.finish(&mut output, options.keep),
                Err(error) => output.add("start", Verdict::Unchecked(error.to_string())),
            }
        }
    }
    if interrupts.load(Ordering::Relaxed) > 0 {
        output.add(
            "the rest",
            Verdict::Unchecked("the run was interrupted".to_owned()),
        );
    }
    output.finish(options.junit.as_deref())
}

fn programs(named: &[PathBuf]) -> Result<Vec<PathBuf>> {
    if named.is_empty() {
        let found = [Cli::Terraform, Cli::OpenTofu].map(|cli| cli.find(&[]));
        let found = found
            .into_iter()
            .filter(|it| !matches!(it, Err(Error::Missing(_))));
        let found: Vec<PathBuf> = found.collect::<Result<_>>()?;
        let none = || {
            Error::Missing("neither terraform nor tofu is on PATH; name one with --cli".to_owned())
        };
        return Some(found).filter(|it| !it.is_empty()).ok_or_else(none);
    }
    let find = |name: &PathBuf| match name
        .to_str()
        .filter(|_| name.parent() == Some(Path::new("")))
    {
        Some(name) => find_program(name, "", &[])
            .map_err(|_| Error::Missing(format!("{name} is not on PATH"))),
        None => Cli::At(name.clone()).find(&[]),
    };
    named.iter().map(find).collect()
}

/// From now on, a signal that would end this process is only counted.
fn count_interrupts() -> Result<Arc<AtomicUsize>> {
    let count = Arc::new(AtomicUsize::new(0));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    for kind in [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ] {
        let mut signals = runtime.block_on(async { signal(kind) })?;
        let count = Arc::clone(&count);
        runtime.spawn(async move {
            while signals.recv().await.is_some() {
                count.fetch_add(1, Ordering::Relaxed);
            }
        });
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(count)
}
