//! How the server's cost grows, from 1,000 to 10,000 of a thing.

use std::cell::{Cell, OnceCell};
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use davkeep::Certificates;
use davkeep_tests::{Client, Davkeep, eventually, run};

use crate::load::timed;
use crate::processes::{bytes_written, cpu_of_group};
use crate::report::Target::AtMost;
use crate::report::{Contestants, Report, Row};

/// A job that touches every item may cost this many times more with ten times the items.
const WHOLE_JOB: f64 = 12.0;
/// An operation on one item may cost this many times more.
const ONE_OPERATION: f64 = 2.0;
const FLAGS: &[&str] = &["--no-access-log", "--no-fsync"];
const LOCK: &str = "<lockinfo xmlns=\"DAV:\"><lockscope><exclusive/></lockscope>\
    <locktype><write/></locktype></lockinfo>";
const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// A server with 10,000 of a thing, and one with 1,000. They start when a row first needs them.
struct ServerPair {
    prepare: fn(usize) -> Result<LoadedServer>,
    servers: [OnceCell<LoadedServer>; 2],
}

struct LoadedServer {
    server: Davkeep,
    client: Client,
    count: usize,
    operations: Cell<usize>,
}

pub(crate) fn measure(report: &mut Report) -> Result<()> {
    let row = |name, unit, most, rounds| Row {
        name,
        unit,
        target: AtMost(most),
        rounds,
    };

    let locked = ServerPair::new(locked_files);
    report.run(
        row(
            "Growth: PROPFIND of 10,000 locked files",
            "ms",
            WHOLE_JOB,
            21,
        ),
        locked.contestants(listing),
    )?;
    report.run(
        row("Growth: one LOCK among 10,000", "ms", ONE_OPERATION, 21),
        locked.contestants(lock),
    )?;
    report.run(
        row(
            "Growth: written for one LOCK among 10,000",
            "bytes",
            ONE_OPERATION,
            5,
        ),
        locked.contestants(lock_bytes),
    )?;
    drop(locked);

    let ruled = ServerPair::new(files_with_rules);
    report.run(
        row("Growth: PROPFIND under 10,000 rules", "ms", WHOLE_JOB, 21),
        ruled.contestants(listing),
    )?;
    drop(ruled);

    let issued = ServerPair::new(certificates_on_both_cas);
    report.run(
        row(
            "Growth: ca retire with 10,000 certificates",
            "ms",
            WHOLE_JOB,
            5,
        ),
        issued.contestants(retire),
    )?;
    drop(issued);

    let revoked = ServerPair::new(revocations);
    report.run(
        row(
            "Growth: idle CPU with 10,000 revoked",
            "ms/s",
            ONE_OPERATION,
            5,
        ),
        revoked.contestants(idle_cpu),
    )
}

impl ServerPair {
    fn new(prepare: fn(usize) -> Result<LoadedServer>) -> Self {
        Self {
            prepare,
            servers: Default::default(),
        }
    }

    fn contestants(&self, measure: fn(&LoadedServer) -> Result<f64>) -> Contestants<'_> {
        let contestant = |index: usize, count: usize| {
            let loaded = &self.servers[index];
            Box::new(move || {
                if let Some(loaded) = loaded.get() {
                    return measure(loaded);
                }
                let prepared = (self.prepare)(count)?;
                measure(loaded.get_or_init(|| prepared))
            }) as _
        };
        vec![("", contestant(0, 10_000)), ("1,000:", contestant(1, 1000))]
    }
}

impl LoadedServer {
    fn new(server: Davkeep, count: usize) -> Self {
        Self {
            client: server.admin(),
            server,
            count,
            operations: Cell::new(0),
        }
    }
}

fn locked_files(count: usize) -> Result<LoadedServer> {
    let loaded = LoadedServer::new(
        Davkeep::configured("limits.locks_per_caller = 20000", FLAGS),
        count,
    );
    for index in 0..count {
        loaded
            .server
            .write(&format!("files/listed/file-{index}"), "");
        loaded
            .client
            .send("LOCK", &format!("/listed/file-{index}"), &[], LOCK)
            .is(200);
    }
    Ok(loaded)
}

/// Each file has a rule of its own, and all are for one caller.
fn files_with_rules(count: usize) -> Result<LoadedServer> {
    let rule = |index| {
        format!(
            "[[allow]]\nwho = \"cert:reader\"\npath = \"/listed/file-{index}\"\naccess = \"read\"\n"
        )
    };
    let server = Davkeep::configured(&(0..count).map(rule).collect::<String>(), FLAGS);
    (0..count).for_each(|index| server.write(&format!("files/listed/file-{index}"), ""));
    Ok(LoadedServer {
        client: server.issue("reader", &[]),
        ..LoadedServer::new(server, count)
    })
}

/// Half are from the old CA and half from the new, under other names.
fn certificates_on_both_cas(count: usize) -> Result<LoadedServer> {
    let server = Davkeep::start(FLAGS);
    let certificates = Certificates::open(&server.path("state"))?;
    for index in 0..count {
        if index == count / 2 {
            certificates.rotate()?;
        }
        certificates.issue(&format!("host{index}"), YEAR, None)?;
    }
    Ok(LoadedServer::new(server, count))
}

fn revocations(count: usize) -> Result<LoadedServer> {
    let server = Davkeep::start(FLAGS);
    (0..count).for_each(|index| server.write(&format!("state/revoked/45{index:030x}"), ""));
    server.issue("last", &[]);
    // This returns when the server has read them all.
    server.run(&["cert", "revoke", "last"]);
    // The server reads a folder again until it is two seconds old, and then once more.
    let changed = fs::metadata(server.path("state/revoked"))?.modified()?;
    eventually("the folder is too old to be read again", || {
        changed.elapsed().unwrap_or_default() > Duration::from_secs(3)
    });
    Ok(LoadedServer::new(server, count))
}

fn listing(loaded: &LoadedServer) -> Result<f64> {
    let mut body = Vec::new();
    let seconds = timed(|| {
        body = loaded
            .client
            .send("PROPFIND", "/listed/", &[("depth", "1")], "")
            .is(207)
            .body;
        Ok(())
    })?;
    ensure!(
        String::from_utf8(body)?.matches("<D:response>").count() == loaded.count + 1,
        "the listing is incomplete"
    );
    Ok(seconds * 1000.0)
}

fn lock(loaded: &LoadedServer) -> Result<f64> {
    let path = format!(
        "/more-{}",
        loaded.operations.replace(loaded.operations.get() + 1)
    );
    Ok(timed(|| Ok(loaded.client.send("LOCK", &path, &[], LOCK).is(201)))? * 1000.0)
}

fn lock_bytes(loaded: &LoadedServer) -> Result<f64> {
    let before = bytes_written(loaded.server.daemon.id())?;
    lock(loaded)?;
    Ok(bytes_written(loaded.server.daemon.id())? - before)
}

/// A CA retires only once, so this works on a copy of the state folder. No server runs on the copy,
/// so the time includes no wait for one.
fn retire(loaded: &LoadedServer) -> Result<f64> {
    let copy = loaded.server.path("copy");
    run(std::process::Command::new("cp")
        .arg("-Rl")
        .args([Path::new("state"), &copy])
        .current_dir(loaded.server.path("")));
    let mut locked_out = 0;
    let seconds = timed(|| {
        locked_out = Certificates::open(&copy)?.retire()?.len();
        Ok(())
    })?;
    ensure!(
        locked_out == loaded.count / 2,
        "{locked_out} certificates are reported"
    );
    fs::remove_dir_all(copy)?;
    Ok(seconds * 1000.0)
}

/// The CPU time of an idle server, in milliseconds per second.
fn idle_cpu(loaded: &LoadedServer) -> Result<f64> {
    const MEASURED_PERIOD: Duration = Duration::from_secs(2);
    let before = cpu_of_group(loaded.server.daemon.id());
    // This waits for nothing. The idle period is what is measured.
    std::thread::sleep(MEASURED_PERIOD);
    let used = cpu_of_group(loaded.server.daemon.id()) - before;
    Ok(used * 1000.0 / MEASURED_PERIOD.as_secs_f64())
}
