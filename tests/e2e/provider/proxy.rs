//! An HTTP proxy on loopback.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

/// A proxy that tunnels everything to `target`, or else refuses. Returns its URL and the request
/// lines it gets.
pub(super) fn proxy(target: Option<String>) -> io::Result<(String, mpsc::Receiver<String>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (sender, requests) = mpsc::channel();
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<String> = BufReader::new(&client)
                .lines()
                .map_while(io::Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let _ = sender.send(head[0].clone());
            let status = if target.is_some() {
                "200 OK\r\n"
            } else {
                "403 Forbidden\r\nContent-Length: 0\r\n"
            };
            write!(client, "HTTP/1.1 {status}\r\n")?;
            let Some(target) = &target else {
                let _ = io::copy(&mut client, &mut io::sink());
                continue;
            };
            tunnel(client, target)?;
        }
        io::Result::Ok(())
    });
    Ok((url, requests))
}

pub(super) fn tunnel(client: TcpStream, target: &str) -> io::Result<()> {
    let server = TcpStream::connect(target)?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    Ok(())
}
