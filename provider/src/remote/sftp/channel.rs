//! Starts the host's SFTP server on an SSH channel, and relays packets between it and russh-sftp.

use std::io::{self, Cursor};

use bytes::Bytes;
use russh::client::{Handle, Msg};
use russh::{Channel, ChannelMsg, ChannelReadHalf};
use russh_sftp::client::RawSftpSession;
use russh_sftp::protocol::Version;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::io::InspectReader;

use super::explain;
use super::trust::ClientHandler;
use crate::remote::error::{Error, Result};

/// The limit of both OpenSSH and russh-sftp.
const MAX_PACKET_SIZE: usize = 256 << 10;
/// How much of what a shell prints is shown in an error.
const MAX_QUOTE_LENGTH: usize = 200;
/// The status with which a shell ends when a program is missing.
const NOT_FOUND: u32 = 127;

const CLOSE: u8 = 4;
const READ: u8 = 5;
const WRITE: u8 = 6;
const FSTAT: u8 = 8;
const FSETSTAT: u8 = 10;
const READDIR: u8 = 12;
const HANDLE: u8 = 102;
const EXTENDED: u8 = 200;

/// The only extension that we use with a handle.
pub(super) const FSYNC: &str = "fsync@openssh.com";

/// A packet starts with its length, its type and the number of its request.
const TYPE_OFFSET: usize = 4;
const FIRST_FIELD_OFFSET: usize = 9;

/// `on_data` is called whenever bytes arrive from the server.
pub(super) async fn open(
    ssh: &Handle<ClientHandler>,
    command: Option<&str>,
    on_data: impl Fn() + Send + 'static,
) -> Result<(RawSftpSession, Version)> {
    let (mut from_host, to_host) = start_server(ssh, command).await?.split();
    let (library_end, our_end) = tokio::io::duplex(MAX_PACKET_SIZE);
    let (from_library, mut to_library) = tokio::io::split(our_end);
    let raw = RawSftpSession::new(library_end);
    // The library's own timeout counts from when a request is queued, so it would end every slow
    // transfer.
    raw.set_timeout(u32::MAX.into());

    // A relay ends only with an error. It then closes its side, which fails every waiting request.
    tokio::spawn(async move {
        let _ = relay(from_library, to_host.make_writer(), decode_handle).await;
        let _ = to_host.close().await;
    });
    let start_replies = async {
        let first = Cursor::new(first_reply(&mut from_host, command.is_some()).await?);
        tokio::spawn(async move {
            let replies =
                InspectReader::new(first.chain(from_host.make_reader()), move |_| on_data());
            let _ = relay(Box::pin(replies), &mut to_library, encode_handle).await;
            let _ = to_library.shutdown().await;
        });
        Ok(())
    };
    let init = async { raw.init().await.map_err(explain::sftp) };
    let ((), version) = tokio::try_join!(biased; start_replies, init)?;
    Ok((raw, version))
}

async fn start_server(ssh: &Handle<ClientHandler>, command: Option<&str>) -> Result<Channel<Msg>> {
    let mut channel = ssh.channel_open_session().await?;
    match command {
        Some(command) => channel.exec(true, command).await?,
        None => channel.request_subsystem(true, "sftp").await?,
    }
    loop {
        match channel.wait().await.ok_or(russh::Error::Disconnect)? {
            ChannelMsg::Success => return Ok(channel),
            ChannelMsg::Failure if command.is_some() => {
                return Err(Error::new(
                    "the host refuses to run sftp_command",
                    "It may offer only SFTP. Leave sftp_command out.",
                ));
            }
            ChannelMsg::Failure => {
                return Err(Error::new(
                    "the host does not offer SFTP",
                    "Add `Subsystem sftp internal-sftp` to its sshd_config.",
                ));
            }
            _ => {}
        }
    }
}

/// The first bytes from the SFTP server. sshd starts that server through the account's shell, and
/// the shell may answer in its place.
async fn first_reply(from_host: &mut ChannelReadHalf, has_command: bool) -> Result<Bytes> {
    let mut stderr = Vec::new();
    let mut status = None;
    // The exit status may arrive before the last output, so this reads until the channel closes.
    while let Some(message) = from_host.wait().await {
        match message {
            ChannelMsg::Data { data } => match data.first() {
                // A packet starts with its length, and the first byte of a valid length is zero.
                Some(0) => return Ok(data),
                Some(_) => return Err(explain_shell_output(&data)),
                None => {}
            },
            ChannelMsg::ExtendedData { data, .. } if stderr.len() < MAX_PACKET_SIZE => {
                stderr.extend_from_slice(&data);
                if has_command && asks_for_password(&stderr) {
                    return Err(explain_password_prompt(&stderr));
                }
            }
            ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
            ChannelMsg::Close => break,
            _ => {}
        }
    }
    match status {
        Some(status) if has_command => Err(Error::new(
            format!("sftp_command ended with status {status} before SFTP started"),
            format!(
                "It printed {}. Check the path of sftp-server on the host, and what sudo allows.",
                quote(&stderr)
            ),
        )),
        Some(status) => Err(explain_early_exit(status, &stderr)),
        None => Err(russh::Error::Disconnect.into()),
    }
}

/// `sudo -S` would wait for the password for ever, so this looks at what it prints.
fn asks_for_password(stderr: &[u8]) -> bool {
    const SIGNS: [&str; 5] = [
        "[sudo",
        "password:",
        "password for",
        "password is required",
        "read the password",
    ];
    let text = String::from_utf8_lossy(stderr).to_lowercase();
    SIGNS.iter().any(|sign| text.contains(sign))
}

fn explain_password_prompt(stderr: &[u8]) -> Error {
    Error::new(
        "sftp_command wants a password",
        format!(
            "It printed {}. The provider never gives sudo one. Allow this command with NOPASSWD in sudoers.",
            quote(stderr)
        ),
    )
}

fn explain_shell_output(output: &[u8]) -> Error {
    Error::new(
        format!("the host printed {} where SFTP should start", quote(output)),
        "The account's shell is nologin, or it prints text as it starts, \
         or a ForceCommand runs another program. Silence the shell, \
         or set `Subsystem sftp internal-sftp` in sshd_config, which needs no shell.",
    )
}

fn explain_early_exit(status: u32, stderr: &[u8]) -> Error {
    let cause = match status {
        NOT_FOUND => format!("the host's sftp-server was not found (status {status})"),
        _ => format!(
            "the host's shell or sftp-server ended with status {status} before SFTP started"
        ),
    };
    let printed = if stderr.is_empty() {
        String::new()
    } else {
        format!("It printed {}. ", quote(stderr))
    };
    let advice = "Check the account's shell, and the Subsystem line in sshd_config. \
                  `Subsystem sftp internal-sftp` needs no shell and no other program.";
    Error::new(cause, printed + advice)
}

/// The text up to the first packet, with control characters escaped.
fn quote(output: &[u8]) -> String {
    let text: Vec<u8> = output
        .iter()
        .copied()
        .take_while(|byte| *byte != 0)
        .take(MAX_QUOTE_LENGTH)
        .collect();
    let text = String::from_utf8_lossy(&text);
    match text.trim() {
        "" => format!("{text:?}"),
        trimmed => format!("{trimmed:?}"),
    }
}

async fn relay(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    convert: fn(Vec<u8>) -> Option<Vec<u8>>,
) -> io::Result<()> {
    loop {
        let length = from.read_u32().await?;
        if length as usize > MAX_PACKET_SIZE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut packet = vec![0; 4 + length as usize];
        packet[..4].copy_from_slice(&length.to_be_bytes());
        from.read_exact(&mut packet[4..]).await?;
        let converted = convert(packet).ok_or(io::ErrorKind::InvalidData)?;
        to.write_all(&converted).await?;
    }
}

/// Turns the handle in a reply into hex. `None` if the packet is malformed.
///
/// A server may use any bytes as a handle, but russh-sftp reads it as UTF-8 and replaces invalid
/// bytes. So the library gets each handle in hex, and the server gets its own bytes back.
fn encode_handle(reply: Vec<u8>) -> Option<Vec<u8>> {
    if *reply.get(TYPE_OFFSET)? != HANDLE {
        return Some(reply);
    }
    let handle = hex::encode(string_at(&reply, FIRST_FIELD_OFFSET)?);
    replace_string(&reply, FIRST_FIELD_OFFSET, handle.as_bytes())
}

/// Turns the handle in a request back into the server's bytes. `None` if the packet is malformed.
fn decode_handle(request: Vec<u8>) -> Option<Vec<u8>> {
    let offset = match *request.get(TYPE_OFFSET)? {
        CLOSE | READ | WRITE | FSTAT | FSETSTAT | READDIR => FIRST_FIELD_OFFSET,
        EXTENDED if string_at(&request, FIRST_FIELD_OFFSET)? == FSYNC.as_bytes() => {
            FIRST_FIELD_OFFSET + 4 + FSYNC.len()
        }
        _ => return Some(request),
    };
    let handle = hex::decode(string_at(&request, offset)?).ok()?;
    replace_string(&request, offset, &handle)
}

/// A string is its length in four bytes, and then its bytes.
fn string_at(packet: &[u8], offset: usize) -> Option<&[u8]> {
    let (length, rest) = packet.get(offset..)?.split_first_chunk()?;
    rest.get(..u32::from_be_bytes(*length) as usize)
}

fn replace_string(packet: &[u8], offset: usize, new: &[u8]) -> Option<Vec<u8>> {
    let end = offset + 4 + string_at(packet, offset)?.len();
    let mut changed = [
        &packet[..offset],
        &(new.len() as u32).to_be_bytes(),
        new,
        &packet[end..],
    ]
    .concat();
    let length = (changed.len() - TYPE_OFFSET) as u32;
    changed[..TYPE_OFFSET].copy_from_slice(&length.to_be_bytes());
    Some(changed)
}
