//! The box as a neighbour on its network: ARP, ping, DHCP and the metrics port. One core runs it, in real time.

use crate::frame::{self, ETHERNET_HEADER};
use crate::http::Server;
use crate::link::Link;
use crate::stack::Packet;
use crate::{Event, Platform};
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use gimbal_base::{Instant, Span};
use gimbal_config::Address;
use gimbal_drivers::nic::{HEADROOM, Incoming, NicQueue, Offload, Outgoing};
use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium, TxToken};
use smoltcp::socket::dhcpv4;
use smoltcp::time::Duration;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetFrame, EthernetProtocol,
    EthernetRepr, Ipv4Cidr,
};

/// How often the gateway's Ethernet address is asked for: until it is known, and then to keep it fresh.
const ASK_GATEWAY: [Span; 2] = [Span::from_secs(1), Span::from_secs(30)];
/// How long to wait for a DHCP server, or for a transmit buffer.
const DHCP_RETRY: Duration = Duration::from_secs(1);
const BUFFER_RETRY: Span = Span::from_millis(1);

/// Rounds of sending in one poll, each of at most one frame a socket.
const SEND_BUDGET: usize = 16;

pub(crate) struct Control {
    pub http: Server,
    /// How many drives are served.
    drives: usize,
    started: bool,
    interface: Interface,
    sockets: SocketSet<'static>,
    dhcp: Option<SocketHandle>,
    /// The static address, until it has been taken up.
    pending: Option<Ipv4Cidr>,
    configured_gateway: Option<Ipv4Addr>,
    gateway: Option<Ipv4Addr>,
    ask_gateway_at: Instant,
    /// When [`Self::poll`] is next due.
    pub wake_at: Instant,
}

struct Device<'a, N> {
    link: &'a mut Link<N>,
    arrived: Option<&'a [u8]>,
}

impl<N: NicQueue> phy::Device for Device<'_, N> {
    type RxToken<'a>
        = Packet<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = &'a mut Link<N>
    where
        Self: 'a;

    fn receive(&mut self, now: smoltcp::time::Instant) -> Option<(Packet<'_>, &mut Link<N>)> {
        self.arrived.take().map(Packet).zip(self.transmit(now))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<&mut Link<N>> {
        self.link.has_buffer().then_some(self.link)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = ETHERNET_HEADER + usize::from(self.link.info.mtu);
        // Arrivals are checked before they get here, unless the NIC has done that.
        (capabilities.checksum.udp, capabilities.checksum.tcp) = (Checksum::Tx, Checksum::Tx);
        capabilities
    }
}

impl<N: NicQueue> TxToken for &mut Link<N> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let mut buffer = self.buffer().expect("a token is given only while there is a buffer");
        let frame = &mut buffer[HEADROOM..][..len];
        // smoltcp leaves some fields unwritten, and the buffer last held a tenant's data.
        frame.fill(0);
        let result = write(frame);
        self.send(Outgoing { buffer, len: len as u32, offload: Offload::None });
        result
    }
}

fn real(now: Instant) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((now - Instant::ZERO).micros() as i64)
}

impl Control {
    pub fn new<N: NicQueue>(
        link: &mut Link<N>,
        settings: &gimbal_config::Config,
        drives: usize,
        seed: u64,
    ) -> Self {
        let network = &settings.network;
        let mut config = Config::new(EthernetAddress(link.info.mac).into());
        config.random_seed = seed;
        let mut sockets = SocketSet::new(Vec::new());
        let (pending, dhcp) = match network.address {
            Address::Static { ip, prefix } => (Some(Ipv4Cidr::new(ip, prefix)), None),
            Address::Dhcp => {
                let mut socket = dhcpv4::Socket::new();
                let mut retries = socket.get_retry_config();
                (retries.discover_timeout, retries.initial_request_timeout) =
                    (DHCP_RETRY, DHCP_RETRY);
                socket.set_retry_config(retries);
                (None, Some(sockets.add(socket)))
            }
        };
        Self {
            interface: Interface::new(
                config,
                &mut Device { link, arrived: None },
                real(Instant::ZERO),
            ),
            http: settings
                .metrics_port
                .map(|port| Server::new(port, &mut sockets))
                .unwrap_or_default(),
            drives,
            started: false,
            sockets,
            dhcp,
            pending,
            configured_gateway: network.gateway,
            gateway: None,
            ask_gateway_at: Instant::NEVER,
            wake_at: Instant::NEVER,
        }
    }

    /// Follows a step of the manager, once it has started. Until then no host gets an answer, and so none gets a final refusal.
    pub fn resume(&mut self, now: Instant) {
        if !core::mem::replace(&mut self.started, true) || self.http.has_response {
            self.wake_at = now;
        }
    }

    /// Takes a frame that is not a TCP segment, or an intact one for the metrics port.
    #[cold]
    pub fn receive<N: NicQueue>(&mut self, link: &mut Link<N>, frame: &Incoming, now: Instant) {
        let bytes = &frame.buffer[HEADROOM..][..frame.len as usize];
        let Ok(ethernet) = EthernetFrame::new_checked(bytes) else { return };
        let is_arp = ethernet.ethertype() == EthernetProtocol::Arp;
        if !is_arp && !frame::is_sound_ipv4(frame) {
            return;
        }
        if is_arp
            && let Ok(ArpRepr::EthernetIpv4 { source_hardware_addr, source_protocol_addr, .. }) =
                ArpPacket::new_checked(ethernet.payload())
                    .and_then(|packet| ArpRepr::parse(&packet))
            && Some(source_protocol_addr) == self.gateway
            && source_hardware_addr.is_unicast()
        {
            link.shared.set_gateway(Some(bytemuck::cast(source_hardware_addr.0)));
        }
        self.interface.poll_ingress_single(
            real(now),
            &mut Device { link, arrived: Some(bytes) },
            &mut self.sockets,
        );
        if self.started {
            self.wake_at = now;
        }
    }

    /// Runs the timers, and takes up or gives up an address.
    #[cold]
    pub fn poll<N: NicQueue>(
        &mut self,
        link: &mut Link<N>,
        platform: &impl Platform,
        now: Instant,
    ) {
        if !link.has_buffer() {
            self.wake_at = now + BUFFER_RETRY;
            return;
        }
        let http_due = self.http.poll(&mut self.sockets, now);
        for _ in 0..SEND_BUDGET {
            if self.interface.poll_egress(
                real(now),
                &mut Device { link, arrived: None },
                &mut self.sockets,
            ) == PollResult::None
            {
                break;
            }
        }
        let change = match self
            .dhcp
            .and_then(|handle| self.sockets.get_mut::<dhcpv4::Socket<'_>>(handle).poll())
        {
            Some(dhcpv4::Event::Configured(lease)) => Some((Some(lease.address), lease.router)),
            Some(dhcpv4::Event::Deconfigured) => Some((None, None)),
            None => self.pending.take().map(|cidr| (Some(cidr), None)),
        };
        if let Some((cidr, router)) = change {
            self.configure(link, platform, cidr, router);
        }
        if let Some(gateway) = self.gateway.filter(|_| now >= self.ask_gateway_at) {
            self.ask(link, gateway);
            self.ask_gateway_at = now + ASK_GATEWAY[usize::from(link.shared.gateway().is_some())];
        }
        let delay = self.interface.poll_delay(real(now), &self.sockets);
        // The floor keeps a socket that cannot send, for want of a route, from spinning the core.
        let due =
            delay.map(|delay| now + Span::from_micros(delay.total_micros()).max(BUFFER_RETRY));
        self.wake_at = due.unwrap_or(Instant::NEVER).min(self.ask_gateway_at).min(http_due);
    }

    fn configure<N: NicQueue>(
        &mut self,
        link: &mut Link<N>,
        platform: &impl Platform,
        cidr: Option<Ipv4Cidr>,
        router: Option<Ipv4Addr>,
    ) {
        self.interface
            .update_ip_addrs(|addresses| *addresses = cidr.map(Into::into).into_iter().collect());
        let on_link = |gateway: &Ipv4Addr| cidr.is_some_and(|cidr| cidr.contains_addr(gateway));
        let usable = |gateway: &Ipv4Addr| {
            !gateway.is_unspecified() && !gateway.is_multicast() && !gateway.is_broadcast()
        };
        self.gateway = self.configured_gateway.or(router).filter(on_link).filter(usable);
        self.ask_gateway_at = if self.gateway.is_some() { Instant::ZERO } else { Instant::NEVER };
        self.interface.routes_mut().remove_default_ipv4_route();
        if let Some(gateway) = self.gateway {
            self.interface
                .routes_mut()
                .add_default_ipv4_route(gateway)
                .expect("the table is empty");
        }
        link.shared.set_gateway(None);
        let before = link.shared.address().cidr();
        link.shared.set_address(cidr);
        match cidr {
            _ if cidr == before => {}
            Some(cidr) => {
                // Asking for our own address corrects neighbours who knew it on another card.
                self.ask(link, cidr.address());
                platform.report(&Event::Online(cidr.address(), self.drives));
            }
            None => platform.report(&Event::Offline),
        }
    }

    /// Broadcasts an ARP request, if there is a buffer for it.
    fn ask<N: NicQueue>(&self, link: &mut Link<N>, about: Ipv4Addr) {
        let src_addr = EthernetAddress(link.info.mac);
        let ethernet = EthernetRepr {
            src_addr,
            dst_addr: EthernetAddress::BROADCAST,
            ethertype: EthernetProtocol::Arp,
        };
        let request = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            source_hardware_addr: src_addr,
            source_protocol_addr: link.shared.address().ip(),
            target_hardware_addr: EthernetAddress([0; 6]),
            target_protocol_addr: about,
        };
        if link.has_buffer() {
            link.consume(ETHERNET_HEADER + request.buffer_len(), |bytes| {
                let mut frame = EthernetFrame::new_unchecked(bytes);
                ethernet.emit(&mut frame);
                request.emit(&mut ArpPacket::new_unchecked(frame.payload_mut()));
            });
        }
    }
}
