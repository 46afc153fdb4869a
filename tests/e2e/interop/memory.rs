//! The server's memory, under loads that are too large for `make test`.

use std::io::Read;

use davkeep_tests::{Davkeep, Stream, eventually, names};

#[test]
#[ignore = "run by make release-check, since it is about the static program's allocator"]
fn static_memory_returns_when_stalled_clients_have_gone() {
    let line = r#"printf '[limits]\nstall_timeout = "5m"' >davkeep.toml
        exec "$@" --config davkeep.toml"#;
    let server = Davkeep::start_by_shell(&[], line);
    std::fs::File::create(server.path("files/large"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    let client = server.admin();
    client.put("/warm", vec![0; 3 << 20]).is(201);
    let at_rest = server.daemon.memory();

    let body = "x".repeat(1_500_000);
    let upload = |index| {
        client.begin(format!(
            "PUT /{index} HTTP/1.1\r\nHost: a\r\nContent-Length: 9000000\r\n\r\n{body}"
        ))
    };
    let download = |_| {
        let mut stream = client.begin("GET /large HTTP/1.1\r\nHost: a\r\n\r\n");
        stream.read_exact(&mut [0; 100]).map(|()| stream).unwrap()
    };
    let stalled: Vec<Stream> = (0..200).map(upload).chain((0..200).map(download)).collect();
    eventually("they take memory", || {
        server.daemon.memory() > at_rest + (100 << 20)
    });
    drop(stalled);
    eventually("the uploads are gone", || {
        names(server.path("files")) == ["large", "warm"]
    });
    eventually("the memory is back", || {
        server.daemon.memory() < at_rest + (12 << 20)
    });
}

#[test]
#[ignore = "run by make interop"]
fn four_gibibytes_up_and_down_take_less_than_64_mebibytes() {
    const SIZE: u64 = 4 << 30;
    let server = Davkeep::start(&["--no-fsync"]);
    std::fs::File::create(server.path("zeros"))
        .unwrap()
        .set_len(SIZE)
        .unwrap();
    let curl = |arguments: &[&str]| {
        let mut curl = std::process::Command::new("curl");
        curl.current_dir(server.path("")).args([
            "-sS",
            "--fail",
            "--noproxy",
            "*",
            "--cacert",
            "state/ca.crt",
            "--cert",
            "state/admin.crt",
        ]);
        davkeep_tests::run(
            curl.args(["--key", "state/admin.key"])
                .args(arguments)
                .arg(format!("{}/file", server.connection.url)),
        )
    };
    curl(&["--http1.1", "-T", "zeros"]);
    assert_eq!(
        curl(&["--http1.1", "-o", "/dev/null", "-w", "%{size_download}"]),
        SIZE.to_string()
    );
    assert!(
        server.daemon.peak_memory() < 64 << 20,
        "{} bytes",
        server.daemon.peak_memory()
    );
}
