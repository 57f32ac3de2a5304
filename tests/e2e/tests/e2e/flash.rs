//! The image on a drive that is a flash model behind QEMU's NBD client.

use std::fs;
use std::net::Ipv4Addr;
use std::num::NonZeroU32;

use gimbal_e2e::{Target, connect_all, isolated};
use gimbal_flash::{Condition, Model};
use gimbal_qemu::Flash;

#[test]
fn a_flash_model_holds_real_data() {
    isolated(|_| {
        let config = "allow_any_host = true\n[network]\nadvertise = \"127.0.0.1\"\n";
        let mut target = Target::new(config, 1);
        let (model, condition) = (Model::Dct983, Condition::Fragmented);
        let flash = Flash { model, condition, slowdown: NonZeroU32::MIN };
        target.machine.drives[0].backing = flash.serve(&target.files[0].path).unwrap();
        let _running = target.serve();

        let (mut host, namespace) =
            connect_all(Ipv4Addr::LOCALHOST, "nqn.2027-01.test:a").remove(0);
        let data: Vec<u8> = (0..64 << 10).map(|index: u32| (index % 251) as u8).collect();
        host.write(&namespace, 512, &data).unwrap();
        host.flush(&namespace).unwrap();
        assert_eq!(host.read(&namespace, 512, data.len() as _).unwrap(), data);
        assert_eq!(fs::read(&target.files[0].path).unwrap()[512..][..data.len()], data);
    });
}
