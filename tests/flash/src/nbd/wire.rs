//! NBD's fixed newstyle handshake, requests and simple replies. Integers are big-endian.

use std::io::{self, BufRead, ErrorKind, Read, Write};

const OPTION_MAGIC: [u8; 8] = *b"IHAVEOPT";
const OPTION_REPLY_MAGIC: u64 = 0x3_e889_0455_65a9;
const REQUEST_MAGIC: u32 = 0x2560_9513;
const REPLY_MAGIC: u32 = 0x6744_6698;

const FIXED_NEWSTYLE: u16 = 1 << 0;
const NO_ZEROES: u16 = 1 << 1;
/// Has flags; takes flush, FUA, trim and write zeroes.
const EXPORT_FLAGS: u16 = 1 << 0 | 1 << 2 | 1 << 3 | 1 << 5 | 1 << 6;

const OPT_EXPORT_NAME: u32 = 1;
const OPT_ABORT: u32 = 2;
const OPT_INFO: u32 = 6;
const OPT_GO: u32 = 7;
const REP_ACK: u32 = 1;
const REP_INFO: u32 = 3;
const REP_ERR_UNSUP: u32 = 1 << 31 | 1;
const INFO_EXPORT: u16 = 0;

/// The most data in one read or write, unless a server announces otherwise.
pub const MAX_PAYLOAD: u32 = 32 << 20;

fn take<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    holds.then_some(()).ok_or_else(|| io::Error::new(ErrorKind::InvalidData, otherwise))
}

/// Offers one export of `bytes`, under any name. Returns whether the client took it.
pub fn negotiate(mut socket: impl Read + Write, bytes: u64) -> io::Result<bool> {
    let offered = FIXED_NEWSTYLE | NO_ZEROES;
    socket.write_all(&[&b"NBDMAGIC"[..], &OPTION_MAGIC, &offered.to_be_bytes()].concat())?;
    let flags = u32::from_be_bytes(take(&mut socket)?);
    require(flags & !u32::from(offered) == 0, "the NBD client set unknown flags")?;
    let export = [&bytes.to_be_bytes()[..], &EXPORT_FLAGS.to_be_bytes()].concat();
    loop {
        require(take(&mut socket)? == OPTION_MAGIC, "an NBD option has the wrong magic")?;
        let option = u32::from_be_bytes(take(&mut socket)?);
        let length = u32::from_be_bytes(take(&mut socket)?);
        io::copy(&mut (&mut socket).take(length.into()), &mut io::sink())?;
        let mut answer = |kind: u32, data: &[u8]| {
            let words = [option, kind, data.len() as u32].map(u32::to_be_bytes);
            socket.write_all(
                &[&OPTION_REPLY_MAGIC.to_be_bytes(), words.as_flattened(), data].concat(),
            )
        };
        match option {
            OPT_EXPORT_NAME => {
                let padding = if flags & u32::from(NO_ZEROES) == 0 { 124 } else { 0 };
                return socket.write_all(&[export, vec![0; padding]].concat()).map(|()| true);
            }
            OPT_ABORT => return answer(REP_ACK, &[]).map(|()| false),
            OPT_INFO | OPT_GO => {
                answer(REP_INFO, &[&INFO_EXPORT.to_be_bytes()[..], &export].concat())?;
                answer(REP_ACK, &[])?;
                if option == OPT_GO {
                    return Ok(true);
                }
            }
            _ => answer(REP_ERR_UNSUP, &[])?,
        }
    }
}

/// What a request asks.
pub enum Action {
    Read,
    Write(Vec<u8>),
    Flush,
    Trim,
    WriteZeroes { may_punch: bool },
    Unknown,
}

/// Why a request failed, by the protocol's numbers.
#[derive(Clone, Copy)]
pub enum Failure {
    Io = 5,
    Invalid = 22,
    NoSpace = 28,
}

/// A request of the transmission phase.
pub struct Request {
    pub action: Action,
    /// Whether its effect must be durable before the reply.
    pub force_unit_access: bool,
    pub offset: u64,
    pub bytes: u32,
    cookie: [u8; 8],
}

impl Request {
    /// The next request, unless the client has disconnected.
    pub fn read(socket: &mut impl BufRead) -> io::Result<Option<Self>> {
        if socket.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let magic = u32::from_be_bytes(take(socket)?);
        require(magic == REQUEST_MAGIC, "an NBD request has the wrong magic")?;
        let (flags, kind) = (u16::from_be_bytes(take(socket)?), u16::from_be_bytes(take(socket)?));
        let cookie = take(socket)?;
        let (offset, bytes) =
            (u64::from_be_bytes(take(socket)?), u32::from_be_bytes(take(socket)?));
        let action = match kind {
            0 => Action::Read,
            1 => {
                require(bytes <= MAX_PAYLOAD, "an NBD write is over 32 MiB")?;
                let mut data = vec![0; bytes as usize];
                socket.read_exact(&mut data)?;
                Action::Write(data)
            }
            2 => return Ok(None),
            3 => Action::Flush,
            4 => Action::Trim,
            6 => Action::WriteZeroes { may_punch: flags & 1 << 1 == 0 },
            _ => Action::Unknown,
        };
        Ok(Some(Self { action, force_unit_access: flags & 1 << 0 != 0, offset, bytes, cookie }))
    }

    /// The reply that carries this data, or this failure.
    pub fn reply(&self, result: Result<&[u8], Failure>) -> Vec<u8> {
        let error = result.err().map_or(0, |failure| failure as u32);
        let words = [REPLY_MAGIC, error].map(u32::to_be_bytes);
        [words.as_flattened(), &self.cookie, result.unwrap_or_default()].concat()
    }
}
