use crate::fake::packet::toeplitz;
use gimbal_drivers::steering::{KEY, Route, TABLE_LEN, table};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

#[test]
fn the_reference_hash_matches_the_published_example() {
    // From Microsoft's RSS verification suite: 66.9.149.187:2794 to 161.142.100.80:1766.
    let key = 0x6d5a_56da_255b_0ec2_4167_253d_43a3_8fb0_u128.to_be_bytes();
    let flow = [66, 9, 149, 187, 161, 142, 100, 80, 0x0a, 0xea, 0x06, 0xe6];
    assert_eq!(toeplitz(&key, &flow), 0x51cc_c178);
}

#[test]
fn the_destination_port_alone_picks_the_queue() {
    let routes = Vec::from_iter((0..128).map(|queue| Route { port: 4420 + queue, queue }));
    let table = table(&routes, 128);
    let mut random = SmallRng::seed_from_u64(1);
    for route in routes.iter().cycle().take(1024) {
        let flow = [&random.random::<[u8; 10]>()[..], &route.port.to_be_bytes()].concat();
        assert_eq!(table[toeplitz(&KEY, &flow) as usize % TABLE_LEN], route.queue);
    }
}

#[test]
fn the_first_route_has_a_shared_entry() {
    let table = table(&[Route { port: 4425, queue: 5 }, Route { port: 8009, queue: 2 }], 4);
    assert_eq!(Vec::from_iter(table.into_iter().filter(|&queue| queue != 0)), [1]);
}
