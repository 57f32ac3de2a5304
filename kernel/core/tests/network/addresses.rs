//! DHCP leases, and hosts behind a gateway.

use crate::host::{connect, exercise};
use crate::world::{FAR_HOST, HOST, TARGET, World};
use gimbal_base::Span;
use gimbal_kernel::Event;
use rand::{SeedableRng, rngs::SmallRng};
use smoltcp::iface::SocketHandle;
use smoltcp::wire::{
    DhcpMessageType, DhcpPacket, DhcpRepr, IpProtocol, Ipv4Packet, Ipv4Repr, UdpPacket, UdpRepr,
};
use std::{cell::RefCell, net::Ipv4Addr, rc::Rc};

const DHCP_AT: usize = 14 + 20 + 8;
const LEASE_SECONDS: u32 = 4;

/// A DHCP server, which the weather shows the target's frames.
#[derive(Default)]
struct Server {
    /// What it leases. Without an address it is silent.
    address: Option<Ipv4Addr>,
    granted: u32,
    replies: Vec<Vec<u8>>,
}

impl Server {
    fn hear(&mut self, frame: &[u8]) -> Option<()> {
        let address = self.address.filter(|_| frame[12..14] == [8, 0] && frame[23] == 17)?;
        let packet = DhcpPacket::new_checked(&frame[DHCP_AT..]).unwrap();
        let request = DhcpRepr::parse(&packet).unwrap();
        let message_type = match request.message_type {
            DhcpMessageType::Discover => DhcpMessageType::Offer,
            _ if request.requested_ip.unwrap_or(request.client_ip) == address => {
                DhcpMessageType::Ack
            }
            _ => DhcpMessageType::Nak,
        };
        self.granted += u32::from(message_type == DhcpMessageType::Ack);
        let reply = DhcpRepr {
            message_type,
            your_ip: address,
            server_identifier: Some(HOST),
            subnet_mask: Some(Ipv4Addr::new(255, 255, 255, 0)),
            router: Some(HOST),
            lease_duration: Some(LEASE_SECONDS),
            ..request
        };
        let ip = Ipv4Repr {
            src_addr: HOST,
            dst_addr: Ipv4Addr::BROADCAST,
            next_header: IpProtocol::Udp,
            payload_len: 8 + reply.buffer_len(),
            hop_limit: 64,
        };
        let mut frame = [&[0xff; 6][..], &[6; 6], &[8, 0]].concat();
        frame.resize(DHCP_AT + reply.buffer_len(), 0);
        ip.emit(&mut Ipv4Packet::new_unchecked(&mut frame[14..]), &Default::default());
        UdpRepr { src_port: 67, dst_port: 68 }.emit(
            &mut UdpPacket::new_unchecked(&mut frame[DHCP_AT - 8..]),
            &ip.src_addr.into(),
            &ip.dst_addr.into(),
            reply.buffer_len(),
            |bytes| reply.emit(&mut DhcpPacket::new_unchecked(bytes)).unwrap(),
            &Default::default(),
        );
        self.replies.push(frame);
        Some(())
    }
}

/// Two cores, of which the one that serves the drive is not the one that runs DHCP.
struct Leased {
    world: World,
    server: Rc<RefCell<Server>>,
}

impl Leased {
    fn new() -> Self {
        let mut world = World::offline("address = \"dhcp\"");
        let server = Rc::new(RefCell::new(Server { address: Some(TARGET), ..Server::default() }));
        let listener = server.clone();
        world.weather =
            Box::new(move |to_host, frame| !to_host || listener.borrow_mut().hear(frame).is_none());
        let mut leased = Self { world, server };
        leased.until_reported(Event::Online(TARGET, 1));
        leased
    }

    fn until(&mut self, done: impl Fn(&World, &Server) -> bool) {
        self.world.until(|world| {
            let mut server = self.server.borrow_mut();
            world.wire.to_target.extend(server.replies.drain(..));
            done(world, &server)
        });
    }

    fn until_reported(&mut self, event: Event) {
        self.world.platform.events.take();
        self.until(|world, _| world.platform.events.borrow().contains(&event));
    }
}

fn works(world: &mut World, queue: SocketHandle) {
    exercise(world, &[queue], &mut SmallRng::seed_from_u64(1));
}

#[test]
fn a_renewed_lease_disturbs_no_connection() {
    let mut leased = Leased::new();
    let [_, queue] = connect(&mut leased.world, 0);
    leased.world.wait(Span::from_millis(10));
    leased.world.platform.events.take();
    leased.until(|_, server| server.granted == 4 && server.replies.is_empty());
    works(&mut leased.world, queue);
    assert_eq!(*leased.world.platform.events.borrow(), []);
}

#[test]
fn a_lost_lease_silences_the_address_until_it_is_granted_again() {
    let mut leased = Leased::new();
    connect(&mut leased.world, 0);
    leased.server.borrow_mut().address = None;
    leased.until_reported(Event::Offline);
    let unanswered = leased.world.dial(4420);
    leased.world.wait(Span::from_millis(200));
    assert!(
        leased.world.socket(unanswered).is_active() && !leased.world.socket(unanswered).may_send()
    );

    leased.server.borrow_mut().address = Some(TARGET);
    leased.until_reported(Event::Online(TARGET, 1));
    let [_, queue] = connect(&mut leased.world, 0);
    works(&mut leased.world, queue);
}

#[test]
fn a_new_address_ends_the_connections_to_the_old_one_and_is_served() {
    let mut leased = Leased::new();
    let spare = leased.world.spare();
    connect(&mut leased.world, 0);
    let moved = Ipv4Addr::new(192, 0, 2, 77);
    leased.server.borrow_mut().address = Some(moved);
    leased.until_reported(Event::Online(moved, 1));
    leased.until(|world, _| world.spare() == spare);
    leased.world.ends.1 = moved;
    let [_, queue] = connect(&mut leased.world, 0);
    works(&mut leased.world, queue);
}

#[test]
fn a_host_on_another_subnet_is_answered_through_the_gateway() {
    let mut world = World::offline(&format!("address = \"{TARGET}/24\"\ngateway = \"{HOST}\""));
    world.wait(Span::from_millis(100));
    world.ends.0 = FAR_HOST;
    // Its frames come by another router, which would not carry the replies.
    world.weather = Box::new(|to_host, frame| {
        if !to_host && frame[12..14] == [8, 0] {
            frame[6..12].fill(8);
        }
        true
    });
    let [_, queue] = connect(&mut world, 0);
    works(&mut world, queue);
}
