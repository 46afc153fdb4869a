//! The server, beside nginx, Apache and rclone.

use std::cell::{Cell, OnceCell};
use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use davkeep_tests::{Peer, poll_every};

use crate::load::{Connector, Stream, block_on, rate, timed};
use crate::processes::{cpu_of_group, memory_of_group};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Contestants, Report, Row};

pub(crate) const SMALL: &[u8] = &[b'x'; 4096];
const MIB: &[u8] = &[b'y'; 1 << 20];
const NO_BODY: (&[u8], usize) = (&[], 1);
pub(crate) const FLAGS_LIKE_THE_PEERS: &[&str] = &["--no-access-log", "--no-fsync"];
const LISTINGS: [&str; 2] = ["PROPFIND of 10,000", "PROPFIND of 100,000"];
pub(crate) const LISTING: &[u8] =
    b"<propfind xmlns=\"DAV:\"><prop><resourcetype/><getcontentlength/>\
    <getlastmodified/></prop></propfind>";

pub(crate) fn measure(report: &mut Report) -> Result<()> {
    // Starts are measured first, while the disk is quiet.
    let starts: Contestants = vec![
        ("", Box::new(|| start(true))),
        ("nginx", Box::new(|| start(false))),
    ];
    report.run(
        Row {
            name: "Start to first reply",
            unit: "ms",
            target: AtMost(1.0),
            rounds: 15,
        },
        starts,
    )?;

    let peers = [
        ("davkeep", Peer::prepare().davkeep(FLAGS_LIKE_THE_PEERS)),
        ("nginx", Peer::prepare().nginx(true)),
        ("Apache", Peer::prepare().apache()),
        ("rclone", Peer::prepare().rclone()),
    ];
    for (_, peer) in &peers {
        fs::write(peer.root().join("small"), SMALL)?;
        for count in [10_000, 100_000] {
            fs::create_dir(peer.root().join(count.to_string()))?;
            if LISTINGS.iter().any(|name| report.wants(name))
                && (count == 10_000 || std::ptr::eq(peer, &peers[0].1))
            {
                (0..count).try_for_each(|index| {
                    fs::write(peer.root().join(format!("{count}/file-{index}")), "")
                })?;
            }
        }
    }
    let each = |order: &[usize], measure: fn(&Peer) -> Result<f64>| -> Contestants {
        order
            .iter()
            .map(|index| &peers[*index])
            .map(|(name, peer)| (*name, Box::new(move || measure(peer)) as _))
            .collect()
    };
    let all = &[0, 1, 2, 3];
    let row = |name, unit, target| Row {
        name,
        unit,
        target,
        rounds: 3,
    };

    report.run(
        Row {
            rounds: 11,
            ..row("4 KiB GET on 64 connections", "per s", AtLeast(1.0))
        },
        each(all, small_gets),
    )?;
    report.run(
        Row {
            rounds: 5,
            ..row("Server CPU per GET", "µs", AtMost(0.77))
        },
        each(all, cpu_per_get),
    )?;
    report.run(
        Row {
            rounds: 1,
            ..row("Memory under that load", "MiB", AtMost(1.0))
        },
        each(all, memory),
    )?;
    report.run(
        row("A handshake per request", "per s", AtLeast(1.0)),
        each(all, handshakes),
    )?;
    report.run(
        Row {
            rounds: 7,
            ..row("4 KiB PUT", "per s", AtLeast(1.2))
        },
        each(all, small_puts),
    )?;
    report.run(
        Row {
            rounds: 7,
            ..row("1 GiB GET", "MiB/s", AtLeast(1.0))
        },
        each(all, large_get),
    )?;
    report.run(
        Row {
            rounds: 9,
            ..row(LISTINGS[0], "ms", AtMost(0.5))
        },
        each(&[0, 2, 3, 1], |peer| listing(peer, 10_000)),
    )?;
    let ours = &peers[0].1;
    let sizes: Contestants = vec![
        ("", Box::new(|| listing(ours, 100_000))),
        ("10,000:", Box::new(|| listing(ours, 10_000))),
    ];
    report.run(
        Row {
            rounds: 9,
            ..row(LISTINGS[1], "ms", AtMost(12.0))
        },
        sizes,
    )?;
    drop(peers);

    let durable = Peer::prepare().davkeep(&["--no-access-log"]);
    let disk: Contestants = vec![
        ("", Box::new(|| small_puts(&durable))),
        ("a bare loop", Box::new(|| bare_durable_writes(&durable))),
    ];
    report.run(
        row("Durable 4 KiB PUT, 32 at once", "per s", AtLeast(0.8)),
        disk,
    )
}

async fn get_small(stream: &mut Stream) -> Result<()> {
    let mut body = Vec::with_capacity(SMALL.len());
    stream
        .exchange("GET /small HTTP/1.1", NO_BODY, |piece| {
            body.extend_from_slice(piece)
        })
        .await?;
    ensure!(body == SMALL, "the body is wrong");
    Ok(())
}

pub(crate) fn small_gets(peer: &Peer) -> Result<f64> {
    rate(&Connector::new(&peer.connection)?, 64, async |stream, _| {
        get_small(stream).await
    })
}

/// The client shares the cores, so the rate of GETs understates a difference between servers.
/// The CPU time of the server alone shows all of it.
fn cpu_per_get(peer: &Peer) -> Result<f64> {
    let group = peer.daemons[0].id();
    let before = OnceCell::new();
    let requests = Cell::new(0u32);
    rate(&Connector::new(&peer.connection)?, 64, async |stream, _| {
        before.get_or_init(|| cpu_of_group(group));
        requests.set(requests.get() + 1);
        get_small(stream).await
    })?;
    Ok((cpu_of_group(group) - before.get().unwrap_or(&0.0)) * 1e6 / f64::from(requests.get()))
}

fn memory(peer: &Peer) -> Result<f64> {
    std::thread::scope(|scope| {
        let sample = scope.spawn(|| {
            // This waits for nothing. It picks the instant of the sample in a load of one second.
            std::thread::sleep(Duration::from_millis(700));
            memory_of_group(peer.daemons[0].id())
        });
        small_gets(peer).map(|_| sample.join().unwrap_or_default())
    })
}

fn handshakes(peer: &Peer) -> Result<f64> {
    let connector = Connector::new(&peer.connection)?;
    rate(&connector, 8, async |_, _| {
        get_small(&mut connector.connect(8 << 10).await?).await
    })
}

pub(crate) fn small_puts(peer: &Peer) -> Result<f64> {
    let put = async |stream: &mut Stream, worker: usize| {
        stream
            .exchange(&format!("PUT /put-{worker} HTTP/1.1"), (SMALL, 1), |_| {})
            .await
    };
    let rate = rate(&Connector::new(&peer.connection)?, 32, put)?;
    ensure!(
        fs::read(peer.root().join("put-31"))? == SMALL,
        "the stored file is wrong"
    );
    Ok(rate)
}

/// Measures the disk alone: 32 threads each write, fsync, rename and fsync in a loop.
fn bare_durable_writes(peer: &Peer) -> Result<f64> {
    let root = &peer.root();
    let start = Instant::now();
    let work = |worker: usize| -> std::io::Result<u32> {
        let temporary = root.join(format!(".bare-{worker}"));
        let name = root.join(format!("bare-{worker}"));
        let folder = File::open(root)?;
        let mut done = 0;
        while start.elapsed() < Duration::from_secs(1) {
            let mut file = File::create(&temporary)?;
            file.write_all(SMALL)?;
            file.sync_all()?;
            fs::rename(&temporary, &name)?;
            folder.sync_all()?;
            done += 1;
        }
        Ok(done)
    };
    let done: std::io::Result<u32> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..32)
            .map(|worker| scope.spawn(move || work(worker)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or(Ok(0)))
            .sum()
    });
    Ok(f64::from(done?) / start.elapsed().as_secs_f64())
}

pub(crate) fn upload(peer: &Peer, name: &str) -> Result<()> {
    let connector = Connector::new(&peer.connection)?;
    block_on(async {
        let mut stream = connector.connect(8 << 10).await?;
        stream
            .exchange(&format!("PUT /{name} HTTP/1.1"), (MIB, 1024), |_| {})
            .await
    })
}

/// Measures the second of two downloads, so that the file is in the page cache.
fn large_get(peer: &Peer) -> Result<f64> {
    let path = peer.root().join("large");
    if !path.exists() {
        upload(peer, "large")?;
        File::open(&path)?.sync_all()?;
    }
    download(peer)?;
    Ok(1024.0 / timed(|| download(peer))?)
}

pub(crate) fn download(peer: &Peer) -> Result<()> {
    let connector = Connector::new(&peer.connection)?;
    let mut received = 0;
    let count = |piece: &[u8]| received += if piece[0] == MIB[0] { piece.len() } else { 0 };
    block_on(async {
        let mut stream = connector.connect(256 << 10).await?;
        stream.exchange("GET /large HTTP/1.1", NO_BODY, count).await
    })?;
    ensure!(received == 1 << 30, "the body is wrong");
    Ok(())
}

pub(crate) fn listing(peer: &Peer, count: usize) -> Result<f64> {
    let connector = Connector::new(&peer.connection)?;
    let head = format!("PROPFIND /{count}/ HTTP/1.1\r\nDepth: 1");
    let mut body = Vec::with_capacity(count * 400);
    let seconds = timed(|| {
        block_on(async {
            connector
                .connect(256 << 10)
                .await?
                .exchange(&head, (LISTING, 1), |piece| body.extend_from_slice(piece))
                .await
        })
    })?;
    ensure!(
        String::from_utf8(body)?.matches("/file-").count() == count,
        "the listing is incomplete"
    );
    Ok(seconds * 1000.0)
}

/// davkeep starts with no state folder, and nginx with its certificates ready.
fn start(is_ours: bool) -> Result<f64> {
    let peer = Peer::prepare();
    fs::write(peer.root().join("small"), SMALL)?;
    if is_ours {
        fs::remove_dir_all(peer.connection.ca.parent().unwrap_or(&peer.connection.ca))?;
    }
    let mut command = if is_ours {
        peer.davkeep_command(FLAGS_LIKE_THE_PEERS)
    } else {
        peer.nginx_command(true)
    };
    let start = Instant::now();
    let _daemon = davkeep_tests::Daemon::spawn(&mut command);
    let get_once = || {
        let connector = Connector::new(&peer.connection)?;
        block_on(async { get_small(&mut connector.connect(8 << 10).await?).await })
    };
    poll_every(Duration::from_micros(300), "the server answers", || {
        get_once().is_ok()
    });
    Ok(start.elapsed().as_secs_f64() * 1000.0)
}
