//! What one client may ask, and how many connections it gets. No caller can crowd out the others.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;
use std::{fs, thread};

use davkeep_tests::{
    Davkeep, Stream, assert_contains, copy_slowly, eventually, names, read_until_closed,
};
use reqwest::blocking::Body;
use rustix::process::Signal;

use super::locks::lock;
use super::properties::patch;

fn plain_connection(server: &Davkeep) -> TcpStream {
    let stream = TcpStream::connect(server.connection.url.replace("https://", "")).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    stream
}

#[test]
fn each_size_and_count_has_its_limit() {
    let limits = "upload_size = \"1 KiB\"\nheader_size = 2000\npath_length = 50\n\
         properties_per_resource = 2\nlocks_per_resource = 1";
    let server = Davkeep::configured(&format!("[limits]\n{limits}"), &[]);
    let client = server.admin();
    client.put("/file", vec![b'x'; 1024]).is(201);
    assert_contains(
        client.raw(
            "PUT /file HTTP/1.1\r\nHost: a\r\nContent-Length: 999999999\r\n\
             Expect: 100-continue\r\n\r\n",
        ),
        "413 Payload",
    );
    client
        .put("/file", Body::new(std::io::repeat(0).take(1025)))
        .is(413);
    assert_eq!(client.get("/file").body.len(), 1024);

    for client in [client.http2(), client.clone()] {
        assert_eq!(
            client.status("GET", "/file", &[("padding", &"x".repeat(2500))]),
            431
        );
    }
    client.get(&format!("/{}", "x".repeat(50))).is(414);
    assert_contains(
        patch(
            &client,
            "/file",
            "<set><prop><x:a/><x:b/><x:c/></prop></set>",
        ),
        "507",
    );
    assert_contains(
        patch(&client, "/file", "<set><prop><x:a/><x:b/></prop></set>"),
        "200 OK",
    );
    assert_eq!(
        [(); 2].map(|()| lock(&client, "/file", "shared", &[]).status),
        [200, 507]
    );
}

#[test]
fn slow_clients_are_cut_off() {
    let server = Davkeep::configured(
        "[limits]\nhandshake_timeout = \"1s\"\nstall_timeout = \"1s\"",
        &[],
    );
    std::fs::File::create(server.path("files/large"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    let client = server.admin();
    let mut unread = client.connect().unwrap();
    unread
        .write_all(b"GET /large HTTP/1.1\r\nHost: a\r\n\r\n")
        .unwrap();

    assert_eq!(plain_connection(&server).read(&mut [0]).unwrap(), 0);
    let mut trickle = client.connect().unwrap();
    trickle.write_all(b"GET / HTTP/1.1\r\nSlow: ").unwrap();
    eventually("slow headers are cut off", || {
        trickle
            .write_all(b"x")
            .and_then(|()| trickle.flush())
            .is_err()
    });
    assert_contains(
        client.raw("PUT /file HTTP/1.1\r\nHost: a\r\nContent-Length: 900000\r\n\r\nstalls"),
        "408",
    );
    eventually("only this connection is left", || {
        client
            .get("/.davkeep/metrics")
            .text()
            .contains("davkeep_connections 1\n")
    });
    assert_eq!(names(server.path("files")), ["large"]);
}

#[test]
fn a_thousand_idle_connections_do_not_stop_a_good_client_even_without_descriptors() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit {
            current: limit.maximum,
            ..limit
        },
    )
    .unwrap();
    for line in ["exec \"$@\"", "ulimit -n 64; exec \"$@\""] {
        let server = Davkeep::start_by_shell(&[], line);
        let _idle: Vec<TcpStream> = (0..1000).map(|_| plain_connection(&server)).collect();
        server.admin().put("/file", "x").is(201);
    }
}

#[test]
fn running_out_of_descriptors_is_a_temporary_503() {
    let server = Davkeep::start_by_shell(&[], "ulimit -n 64; exec \"$@\"");
    std::fs::File::create(server.path("files/large"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    let client = server.admin().http2();
    let downloads: Vec<_> = (0..70)
        .map(|_| client.request("GET", "/large", &[]).send().unwrap())
        .collect();
    assert_eq!(
        (
            downloads[0].status().as_u16(),
            downloads[69].status().as_u16()
        ),
        (200, 503)
    );
    drop((downloads, client));
    eventually("the server works again", || {
        server
            .admin()
            .try_send("PUT", "/file", &[], "x")
            .is_ok_and(|reply| reply.status < 300)
    });
}

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

fn create_sparse_file(server: &Davkeep, name: &str, len: u64) {
    server.write(name, "");
    fs::File::create(server.path(name))
        .unwrap()
        .set_len(len)
        .unwrap();
}

#[test]
fn callers_without_a_certificate_never_displace_one_that_has_it() {
    let server = Davkeep::configured(
        "[limits]\nconnections = 8\n[boot]\npublic = [\"/\"]",
        &["--boot-listen", "127.0.0.1:0"],
    );
    create_sparse_file(&server, "files/large", 1 << 30);
    let mut idle_admin = server.admin().connect().unwrap();
    let stranger = server.stranger();
    let stall = |_| {
        let mut stream = stranger.connect().ok()?;
        stream
            .write_all(b"GET /large HTTP/1.1\r\nHost: a\r\n\r\n")
            .and_then(|()| stream.read_exact(&mut [0; 100]))
            .ok()?;
        Some(stream)
    };
    let stalled: Vec<Stream> = (0..20).filter_map(stall).collect();
    assert_eq!(stalled.len(), 7);
    server.assert_logs("the limit of 8 connections is reached");

    server.admin().put("/file", "x").is(201);
    idle_admin
        .write_all(b"GET /file HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        .unwrap();
    assert_contains(read_until_closed(idle_admin), "HTTP/1.1 200");
}

#[test]
fn more_uploads_than_there_are_descriptors_wait_and_all_succeed() {
    let server = Davkeep::start_by_shell(&[], "ulimit -n 256; exec \"$@\"");
    let client = server.admin();
    let gate = std::sync::RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write().unwrap();
        for index in 0..88 {
            let client = &client;
            let gate = &gate;
            scope.spawn(move || {
                let head = "HTTP/1.1\r\nHost: a\r\nConnection: close\r\nExpect: 100-continue\r\n\
                     Content-Length: 1\r\n\r\n";
                let start = || -> std::io::Result<_> {
                    let mut upload = client.connect()?;
                    upload.write_all(format!("PUT /{index} {head}").as_bytes())?;
                    upload.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()])?;
                    Ok(upload)
                };
                // At its limit the server closes a connection whose handshake is slow, as it is
                // on a busy machine.
                let mut upload = (0..10).find_map(|_| start().ok()).expect("it is let in");
                drop(gate.read());
                upload.write_all(b"x").unwrap();
                assert_contains(read_until_closed(upload), "HTTP/1.1 201");
            });
        }
        eventually("the server is at its limit", || {
            ["connections is reached", "Too many open files"]
                .iter()
                .any(|text| server.daemon.log().contains(text))
        });
        drop(closed);
    });
}

#[test]
fn more_threads_than_there_are_descriptors_for_are_refused_by_name() {
    let folder = Davkeep::folder();
    fs::write(folder.path().join("many.toml"), "limits.threads = 13").unwrap();
    let mut shell = std::process::Command::new("sh");
    shell
        .args([
            "-c",
            "ulimit -n 64; exec \"$0\" run --config many.toml true",
        ])
        .arg(davkeep_tests::binary("davkeep"));
    assert_contains(
        shell.current_dir(folder.path()).output().unwrap().stderr,
        "set it to 2 or less, or raise `ulimit -n`",
    );
    Davkeep::configured("limits.threads = 3", &[])
        .admin()
        .put("/file", "x")
        .is(201);
}

#[test]
fn a_client_that_sends_all_before_it_reads_sees_the_refusal() {
    let server = Davkeep::start(&[]);
    let body = vec![b'x'; 4_000_000];
    let head = format!(
        "PUT /file HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let mut upload = server.issue("stranger", &[]).begin(head);
    copy_slowly(&body[..], &mut upload, 1_000_000).unwrap();
    assert_contains(read_until_closed(upload), "HTTP/1.1 403");
}

#[test]
fn a_slow_but_steady_download_is_not_taken_for_a_stalled_one() {
    let server = Davkeep::configured("[limits]\nstall_timeout = \"3s\"", &[]);
    create_sparse_file(&server, "files/large", 32 << 20);
    let mut download = server
        .admin()
        .begin("GET /large HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
    // Seven seconds' worth is more than twice the stall timeout.
    let slow_part = 7 * 120_000;
    let read = copy_slowly((&mut download).take(slow_part), io::sink(), 120_000).unwrap();
    assert_eq!(read, slow_part);
    assert!(io::copy(&mut download, &mut io::sink()).unwrap() > (32 << 20) - slow_part);
}

#[test]
fn a_clean_stop_sends_goaway_and_close_notify() {
    let mut server = Davkeep::start(&[]);
    let client = server.admin();
    let mut used = client.begin("OPTIONS / HTTP/1.1\r\nHost: a\r\n\r\n");
    let mut http2 = client.http2().begin(HTTP2_PREFACE);
    for stream in [&mut used, &mut http2] {
        stream.read_exact(&mut [0]).unwrap();
    }
    let mut unused = client.connect().unwrap();
    // Tickets follow the server's side of the handshake.
    unused.conn.read_tls(&mut unused.sock).unwrap();
    unused.conn.process_new_packets().unwrap();
    assert!(server.daemon.stop(Signal::TERM).success());

    // Without close_notify, this is an error.
    let [_, _, frames] = [used, unused, http2].map(|mut stream| {
        let mut rest = Vec::new();
        stream.read_to_end(&mut rest).map(|_| rest).unwrap()
    });
    assert!(
        frames
            .windows(9)
            .any(|header| header == b"\0\0\x08\x07\0\0\0\0\0"),
        "{frames:?}"
    );
}
