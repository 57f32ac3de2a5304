//! The NBD server, as a client sees it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::num::NonZeroU32;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use gimbal_flash::{Condition, Model, nbd};

const SIZE: u64 = 1 << 20;
const READ: u32 = 0;
const WRITE: u32 = 1;
const DISCONNECT: u32 = 2;
const FLUSH: u32 = 3;
const TRIM: u32 = 4;
const ZEROES: u32 = 6;
const FUA: u32 = 1 << 16;
const NO_HOLE: u32 = 2 << 16;

struct Client {
    socket: UnixStream,
    file: File,
    server: JoinHandle<io::Result<()>>,
}

impl Client {
    fn connect(slowdown: u32) -> Self {
        let (socket, theirs) = UnixStream::pair().unwrap();
        let file = tempfile::tempfile().unwrap();
        file.set_len(SIZE).unwrap();
        let (served, drive) = (file.try_clone().unwrap(), Model::Qlc.build(Condition::Clean, 0));
        let slowdown = NonZeroU32::new(slowdown).unwrap();
        let server = thread::spawn(move || nbd::serve(&theirs, served, drive, slowdown));
        let mut client = Self { socket, file, server };
        assert_eq!(client.take(18), b"NBDMAGICIHAVEOPT\0\x03");
        client.socket.write_all(b"\0\0\0\x03IHAVEOPT\0\0\0\x08\0\0\0\0").unwrap();
        assert_eq!(client.take(20)[12..16], [0x80, 0, 0, 1], "structured replies are refused");
        client.socket.write_all(b"IHAVEOPT\0\0\0\x07\0\0\0\x06\0\0\0\0\0\0").unwrap();
        assert_eq!(client.take(32)[22..30], SIZE.to_be_bytes());
        assert_eq!(client.take(20)[12..16], [0, 0, 0, 1]);
        client
    }

    fn take(&mut self, bytes: usize) -> Vec<u8> {
        let mut data = vec![0; bytes];
        self.socket.read_exact(&mut data).unwrap();
        data
    }

    /// The command doubles as the cookie.
    fn send(&mut self, command: u32, offset: u64, bytes: u32, data: &[u8]) {
        let words = [0x2560_9513, command, 0, command, (offset >> 32) as u32, offset as u32, bytes];
        self.socket
            .write_all(&[words.map(u32::to_be_bytes).as_flattened(), data].concat())
            .unwrap();
    }

    /// The next reply's command and error.
    fn reply(&mut self) -> (u32, u32) {
        let [magic, error, _, command] =
            [(); 4].map(|()| u32::from_be_bytes(self.take(4).try_into().unwrap()));
        assert_eq!(magic, 0x6744_6698);
        (command, error)
    }

    fn call(&mut self, command: u32, offset: u64, bytes: u32, data: &[u8]) -> u32 {
        self.send(command, offset, bytes, data);
        self.reply().1
    }
}

#[test]
fn holds_real_data() {
    let mut client = Client::connect(1);
    let mut expected = vec![7; 32 << 10];
    assert_eq!(client.call(WRITE | FUA, 512, 32 << 10, &expected), 0);
    for (command, at) in [(TRIM, 1000), (ZEROES, 9000), (ZEROES | NO_HOLE, 20_000)] {
        assert_eq!(client.call(command, 512 + at as u64, 5000, &[]), 0);
        expected[at..at + 5000].fill(0);
    }
    assert_eq!(client.call(FLUSH, 0, 0, &[]), 0);
    assert_eq!(client.call(READ, 512, 32 << 10, &[]), 0);
    assert_eq!(client.take(32 << 10), expected);
    let mut stored = vec![0; 32 << 10];
    client.file.read_exact_at(&mut stored, 512).unwrap();
    assert_eq!(stored, expected);
}

#[test]
fn a_buffered_write_overtakes_a_read_and_both_end_before_the_disconnect() {
    let mut client = Client::connect(4000);
    client.send(READ, 0, 512, &[]);
    client.send(WRITE, 4096, 1, &[1]);
    client.send(DISCONNECT, 0, 0, &[]);
    assert_eq!([client.reply(), client.reply()], [(WRITE, 0), (READ, 0)]);
    client.server.join().unwrap().unwrap();
}

#[test]
fn bad_requests_fail_and_change_nothing() {
    let mut client = Client::connect(1);
    assert_eq!(client.call(WRITE, SIZE - 1, 2, &[1, 1]), 28);
    assert_eq!(client.call(ZEROES | NO_HOLE, SIZE, 1, &[]), 28);
    assert_eq!(client.call(READ, u64::MAX, 512, &[]), 22);
    assert_eq!(client.call(TRIM, SIZE, 512, &[]), 22);
    assert_eq!(client.call(99, 0, 0, &[]), 22);
    assert_eq!(client.call(READ, SIZE - 1, 1, &[]), 0);
    assert_eq!(client.take(1), [0]);
    assert_eq!(client.file.metadata().unwrap().len(), SIZE);
    client.send(WRITE, 0, u32::MAX, &[]);
    assert_eq!(client.server.join().unwrap().unwrap_err().kind(), ErrorKind::InvalidData);
}
