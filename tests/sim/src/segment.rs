//! A TCP segment between a host and the target, and its form as a frame.

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    EthernetAddress, EthernetFrame, EthernetProtocol, EthernetRepr, IpProtocol, Ipv4Packet,
    Ipv4Repr, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber,
};
use std::{fmt, net::Ipv4Addr};

const TARGET: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const FIRST_HOST: u32 = Ipv4Addr::new(10, 1, 0, 0).to_bits();

/// Names a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ends {
    pub host: usize,
    pub host_port: u16,
    pub port: u16,
}

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub ends: Ends,
    pub control: TcpControl,
    pub seq: TcpSeqNumber,
    pub ack: Option<TcpSeqNumber>,
    pub window: u16,
    /// The options of a SYN: the largest segment, and the window's shift.
    pub offer: Option<(u16, u8)>,
    /// Selective acknowledgements.
    pub held: [Option<(u32, u32)>; 3],
    pub data: Vec<u8>,
}

fn checksums(tcp: bool) -> ChecksumCapabilities {
    let mut checksums = ChecksumCapabilities::default();
    if !tcp {
        checksums.tcp = smoltcp::phy::Checksum::None;
    }
    checksums
}

impl Segment {
    pub fn bare(ends: Ends, control: TcpControl, seq: TcpSeqNumber) -> Self {
        let (window, held) = (0, [None; 3]);
        Self { ends, control, seq, ack: None, window, offer: None, held, data: Vec::new() }
    }

    /// Writes a host's segment as a frame to `mac`, and returns its length.
    pub fn emit(&self, mac: [u8; 6], with_checksum: bool, out: &mut [u8]) -> usize {
        let tcp = TcpRepr {
            src_port: self.ends.host_port,
            dst_port: self.ends.port,
            control: self.control,
            seq_number: self.seq,
            ack_number: self.ack,
            window_len: self.window,
            window_scale: self.offer.map(|offer| offer.1),
            max_seg_size: self.offer.map(|offer| offer.0),
            sack_permitted: self.offer.is_some(),
            sack_ranges: self.held,
            timestamp: None,
            payload: &self.data,
        };
        let ip = Ipv4Repr {
            src_addr: Ipv4Addr::from_bits(FIRST_HOST + self.ends.host as u32),
            dst_addr: TARGET,
            next_header: IpProtocol::Tcp,
            payload_len: tcp.buffer_len(),
            hop_limit: 64,
        };
        let ethernet = EthernetRepr {
            src_addr: EthernetAddress([6; 6]),
            dst_addr: EthernetAddress(mac),
            ethertype: EthernetProtocol::Ipv4,
        };
        let len = ethernet.buffer_len() + ip.buffer_len() + tcp.buffer_len();
        let mut frame = EthernetFrame::new_unchecked(&mut out[..len]);
        ethernet.emit(&mut frame);
        let (mut packet, sums) =
            (Ipv4Packet::new_unchecked(frame.payload_mut()), checksums(with_checksum));
        ip.emit(&mut packet, &sums);
        let mut segment = TcpPacket::new_unchecked(packet.payload_mut());
        tcp.emit(&mut segment, &ip.src_addr.into(), &TARGET.into(), &sums);
        len
    }

    /// Reads a frame from the target, which must be sound, and cuts it into segments of `mss`
    /// bytes. ARP yields none.
    pub fn parse(frame: &[u8], with_checksum: bool, mss: usize, mut each: impl FnMut(Self)) {
        const SOUND: &str = "the target sends sound frames";
        let (frame, sums) =
            (EthernetFrame::new_checked(frame).expect(SOUND), checksums(with_checksum));
        if frame.ethertype() == EthernetProtocol::Arp {
            return;
        }
        let packet = Ipv4Packet::new_checked(frame.payload()).expect(SOUND);
        let ip = Ipv4Repr::parse(&packet, &sums).expect(SOUND);
        let segment = TcpPacket::new_checked(packet.payload()).expect(SOUND);
        let tcp =
            TcpRepr::parse(&segment, &TARGET.into(), &ip.dst_addr.into(), &sums).expect(SOUND);
        let host = (ip.dst_addr.to_bits() - FIRST_HOST) as usize;
        let len = tcp.payload.len();
        for start in (0..len.max(1)).step_by(mss) {
            let end = len.min(start.saturating_add(mss));
            each(Self {
                ends: Ends { host, host_port: tcp.dst_port, port: tcp.src_port },
                control: if end == len { tcp.control } else { TcpControl::None },
                seq: tcp.seq_number + start,
                ack: tcp.ack_number,
                window: tcp.window_len,
                offer: tcp.max_seg_size.zip(tcp.window_scale),
                held: tcp.sack_ranges,
                data: tcp.payload[start..end].to_vec(),
            });
        }
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ends: Ends { host, host_port, port }, control, seq, window, .. } = self;
        let (ack, len) = (self.ack.unwrap_or_default(), self.data.len());
        write!(
            f,
            "{host}:{host_port} {port} {control:?} seq {seq} ack {ack} win {window} len {len}"
        )
    }
}
