//! What a test suite waits for in test mode.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use davkeep::Connection;
use davkeep_tests::{Client, binary};

use crate::report::Report;

pub(crate) fn measure(report: &mut Report) -> Result<()> {
    report.against_limit("Test mode: start to ready", "ms", 21, 50.0, || {
        let start = Instant::now();
        let (mut server, _) = serve()?;
        let time = start.elapsed();
        server.wait()?;
        Ok(time.as_secs_f64() * 1000.0)
    })?;
    report.against_limit("Test mode: reset of 100 files", "ms", 21, 10.0, || {
        let (mut server, connection) = serve()?;
        let admin = Client::admin(&connection);
        for number in 0..100 {
            admin.put(&format!("/{number}"), vec![0; 4096]).is(201);
        }
        let start = Instant::now();
        admin.send("POST", "/.davkeep/test/reset", &[], "").is(204);
        let time = start.elapsed();
        admin.get("/99").is(404);
        server.wait()?;
        Ok(time.as_secs_f64() * 1000.0)
    })
}

/// Waiting for the child closes its standard input, which stops it.
fn serve() -> Result<(Child, Connection)> {
    let mut command = Command::new(binary("davkeep"));
    command.args(["serve", "--test", "--exit-with-stdin", "--no-access-log"]);
    let mut server = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut line = String::new();
    BufReader::new(server.stdout.take().context("it has a pipe")?).read_line(&mut line)?;
    Ok((server, serde_json::from_str(&line)?))
}
