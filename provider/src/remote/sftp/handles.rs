//! Preserves the bytes of file handles.
//!
//! A server may use any bytes as a handle, but russh-sftp reads it as UTF-8 and replaces invalid
//! bytes. So the library gets each handle in hex, and the server gets its own bytes back.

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

/// Turns the handle in a reply into hex. `None` if the packet is malformed.
pub(super) fn encode_handle(reply: Vec<u8>) -> Option<Vec<u8>> {
    if *reply.get(TYPE_OFFSET)? != HANDLE {
        return Some(reply);
    }
    let handle = hex::encode(string_at(&reply, FIRST_FIELD_OFFSET)?);
    replace_string(&reply, FIRST_FIELD_OFFSET, handle.as_bytes())
}

/// Turns the handle in a request back into the server's bytes. `None` if the packet is malformed.
pub(super) fn decode_handle(request: Vec<u8>) -> Option<Vec<u8>> {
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
