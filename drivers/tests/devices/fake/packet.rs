//! What a card does to TCP over IPv4 in an Ethernet frame.

const IP: usize = 14;
const TCP: usize = 34;

/// The Toeplitz hash, bit by bit.
pub fn toeplitz(key: &[u8], input: &[u8]) -> u32 {
    let bit = |bytes: &[u8], at: usize| u32::from(bytes[at / 8] >> (7 - at % 8) & 1);
    let window = |at| (at..at + 32).fold(0, |window, at| window << 1 | bit(key, at));
    (0..input.len() * 8).filter(|&at| bit(input, at) == 1).fold(0, |hash, at| hash ^ window(at))
}

pub fn is_tcp(frame: &[u8]) -> bool {
    frame.len() >= TCP + 20 && frame[12..15] == [8, 0, 0x45] && frame[IP + 9] == 6
}

/// The addresses and ports.
pub fn flow(frame: &[u8]) -> &[u8] {
    &frame[IP + 12..TCP + 4]
}

pub fn headers_len(frame: &[u8]) -> usize {
    TCP + 4 * usize::from(frame[TCP + 12] >> 4)
}

fn checksum(bytes: &[u8], start: usize) -> u16 {
    let word = |pair: &[u8]| usize::from(pair[0]) << 8 | pair.get(1).map_or(0, |&low| low.into());
    let mut sum = start + bytes.chunks(2).map(word).sum::<usize>();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}

/// Zero if the field is right.
pub fn tcp_checksum(frame: &[u8]) -> u16 {
    let end = IP + usize::from(u16::from_be_bytes([frame[IP + 2], frame[IP + 3]]));
    let end = end.clamp(TCP, frame.len());
    checksum(&frame[IP + 12..end], 6 + end - TCP)
}

/// Zero if the field is right.
pub fn ip_checksum(frame: &[u8]) -> u16 {
    checksum(&frame[IP..TCP], 0)
}

fn put(frame: &mut [u8], at: usize, value: u16) {
    frame[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

pub fn fill_tcp_checksum(frame: &mut [u8]) {
    put(frame, TCP + 16, 0);
    put(frame, TCP + 16, tcp_checksum(frame));
}

fn seal(mut frame: Vec<u8>) -> Vec<u8> {
    let len = (frame.len() - IP) as u16;
    put(&mut frame, IP + 2, len);
    put(&mut frame, IP + 10, 0);
    let sum = ip_checksum(&frame);
    put(&mut frame, IP + 10, sum);
    fill_tcp_checksum(&mut frame);
    frame
}

/// Cuts a frame's payload into segments of `mss` bytes.
pub fn segment(frame: &[u8], mss: usize) -> Vec<Vec<u8>> {
    const PUSH_AND_FIN: u8 = 0x09;
    let (headers, payload) = frame.split_at(headers_len(frame));
    let first = u32::from_be_bytes(headers[TCP + 4..TCP + 8].try_into().unwrap());
    let cut = |(offset, part): (usize, &[u8])| {
        let mut frame = [headers, part].concat();
        frame[TCP + 4..TCP + 8].copy_from_slice(&first.wrapping_add(offset as u32).to_be_bytes());
        if offset + part.len() < payload.len() {
            frame[TCP + 13] &= !PUSH_AND_FIN;
        }
        seal(frame)
    };
    (0..).step_by(mss).zip(payload.chunks(mss)).map(cut).collect()
}

/// A sound frame to `mac` and `port`, with 12 bytes of TCP options.
pub fn tcp_frame(mac: [u8; 6], port: u16, payload: &[u8]) -> Vec<u8> {
    let mut headers = [0; TCP + 32];
    headers[..6].copy_from_slice(&mac);
    headers[12..15].copy_from_slice(&[8, 0, 0x45]);
    headers[IP + 12..TCP + 2].copy_from_slice(&[192, 0, 2, 2, 192, 0, 2, 1, 0x9c, 0x41]);
    (headers[IP + 9], headers[TCP + 12]) = (6, 8 << 4);
    put(&mut headers, TCP + 2, port);
    seal([&headers, payload].concat())
}
