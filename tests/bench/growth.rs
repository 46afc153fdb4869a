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

const WHOLE_JOB: f64 = 12.0;
const ONE_OPERATION: f64 = 2.0;
const FLAGS: &[&str] = &["--no-access-log", "--no-fsync"];
const LOCK: &str = r#"<lockinfo xmlns="DAV:"><lockscope><exclusive/></lockscope><locktype><write/></locktype></lockinfo>"#;
const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// A server with 10,000 of a thing, and one with 1,000. They start when a row first needs them.
struct Pair {
    prepare: fn(usize) -> Result<Subject>,
    subjects: [OnceCell<Subject>; 2],
}

struct Subject {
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

    let locked = Pair::new(locked_files);
    report.run(
        row(
            "Growth: PROPFIND of 10,000 locked files",
            "ms",
            WHOLE_JOB,
            21,
        ),
        locked.each(listing),
    )?;
    report.run(
        row("Growth: one LOCK among 10,000", "ms", ONE_OPERATION, 21),
        locked.each(lock),
    )?;
    report.run(
        row(
            "Growth: written for one LOCK among 10,000",
            "bytes",
            ONE_OPERATION,
            5,
        ),
        locked.each(lock_bytes),
    )?;
    drop(locked);

    let ruled = Pair::new(files_with_rules);
    report.run(
        row("Growth: PROPFIND under 10,000 rules", "ms", WHOLE_JOB, 21),
        ruled.each(listing),
    )?;
    drop(ruled);

    let issued = Pair::new(certificates_on_both_cas);
    report.run(
        row(
            "Growth: ca retire with 10,000 certificates",
            "ms",
            WHOLE_JOB,
            5,
        ),
        issued.each(retire),
    )?;
    drop(issued);

    let revoked = Pair::new(revocations);
    report.run(
        row(
            "Growth: idle CPU with 10,000 revoked",
            "ms/s",
            ONE_OPERATION,
            5,
        ),
        revoked.each(idle_cpu),
    )
}

impl Pair {
    fn new(prepare: fn(usize) -> Result<Subject>) -> Self {
        Self {
            prepare,
            subjects: Default::default(),
        }
    }

    fn each(&self, measure: fn(&Subject) -> Result<f64>) -> Contestants<'_> {
        let contestant = |index: usize, count: usize| {
            let subject = &self.subjects[index];
            Box::new(move || match subject.get() {
                Some(subject) => measure(subject),
                None => (self.prepare)(count)
                    .and_then(|prepared| measure(subject.get_or_init(|| prepared))),
            }) as _
        };
        vec![("", contestant(0, 10_000)), ("1,000:", contestant(1, 1000))]
    }
}

impl Subject {
    fn new(server: Davkeep, count: usize) -> Self {
        Self {
            client: server.admin(),
            server,
            count,
            operations: Cell::new(0),
        }
    }
}

fn locked_files(count: usize) -> Result<Subject> {
    let subject = Subject::new(
        Davkeep::configured("limits.locks_per_caller = 20000", FLAGS),
        count,
    );
    for index in 0..count {
        subject
            .server
            .write(&format!("files/listed/file-{index}"), "");
        subject
            .client
            .send("LOCK", &format!("/listed/file-{index}"), &[], LOCK)
            .is(200);
    }
    Ok(subject)
}

/// Each file has a rule of its own, and all are for one caller.
fn files_with_rules(count: usize) -> Result<Subject> {
    let rule = |index| {
        format!(
            "[[allow]]\nwho = \"cert:reader\"\npath = \"/listed/file-{index}\"\naccess = \"read\"\n"
        )
    };
    let server = Davkeep::configured(&(0..count).map(rule).collect::<String>(), FLAGS);
    (0..count).for_each(|index| server.write(&format!("files/listed/file-{index}"), ""));
    Ok(Subject {
        client: server.issue("reader", &[]),
        ..Subject::new(server, count)
    })
}

/// Half are from the old CA and half from the new, under other names.
fn certificates_on_both_cas(count: usize) -> Result<Subject> {
    let server = Davkeep::start(FLAGS);
    let certificates = Certificates::open(&server.path("state"))?;
    for index in 0..count {
        if index == count / 2 {
            certificates.rotate()?;
        }
        certificates.issue(&format!("host{index}"), YEAR, None)?;
    }
    Ok(Subject::new(server, count))
}

fn revocations(count: usize) -> Result<Subject> {
    let server = Davkeep::start(FLAGS);
    (0..count).for_each(|index| server.write(&format!("state/revoked/45{index:030x}"), ""));
    // This returns when the server has read them all.
    server.run(&["cert", "revoke", "--serial", &"f".repeat(32)]);
    // The server reads a folder again until it is two seconds old, and then once more.
    let changed = fs::metadata(server.path("state/revoked"))?.modified()?;
    eventually("the folder is too old to be read again", || {
        changed.elapsed().unwrap_or_default() > Duration::from_secs(3)
    });
    Ok(Subject::new(server, count))
}

fn listing(subject: &Subject) -> Result<f64> {
    let mut body = Vec::new();
    let seconds = timed(|| {
        body = subject
            .client
            .send("PROPFIND", "/listed/", &[("depth", "1")], "")
            .is(207)
            .body;
        Ok(())
    })?;
    ensure!(
        String::from_utf8(body)?.matches("<D:response>").count() == subject.count + 1,
        "the listing is incomplete"
    );
    Ok(seconds * 1000.0)
}

fn lock(subject: &Subject) -> Result<f64> {
    let path = format!(
        "/more-{}",
        subject.operations.replace(subject.operations.get() + 1)
    );
    Ok(timed(|| Ok(subject.client.send("LOCK", &path, &[], LOCK).is(201)))? * 1000.0)
}

fn lock_bytes(subject: &Subject) -> Result<f64> {
    let before = bytes_written(subject.server.daemon.id())?;
    lock(subject)?;
    Ok(bytes_written(subject.server.daemon.id())? - before)
}

/// On a copy of the state folder, since a CA retires only once. No server runs on it, so none is
/// waited for.
fn retire(subject: &Subject) -> Result<f64> {
    let copy = subject.server.path("copy");
    run(std::process::Command::new("cp")
        .arg("-Rl")
        .args([Path::new("state"), &copy])
        .current_dir(subject.server.path("")));
    let mut stranded = 0;
    let seconds = timed(|| {
        stranded = Certificates::open(&copy)?.retire()?.len();
        Ok(())
    })?;
    ensure!(
        stranded == subject.count / 2,
        "{stranded} certificates are reported"
    );
    fs::remove_dir_all(copy)?;
    Ok(seconds * 1000.0)
}

/// In milliseconds per second.
fn idle_cpu(subject: &Subject) -> Result<f64> {
    const MEASURED_PERIOD: Duration = Duration::from_secs(2);
    let before = cpu_of_group(subject.server.daemon.id());
    // This waits for nothing. The idle period is what is measured.
    std::thread::sleep(MEASURED_PERIOD);
    let used = cpu_of_group(subject.server.daemon.id()) - before;
    Ok(used * 1000.0 / MEASURED_PERIOD.as_secs_f64())
}
