//! The initiator library and `gimbalctl` against the image.

use std::fs::File;
use std::os::unix::fs::FileExt;

use clap::Parser;
use gimbal_e2e::{Lan, Running, Target, isolated};
use gimbal_initiator::{Controller, Options, discover};
use gimbalctl::{Cli, Exit};

/// Two drives open to any host. The second has 4 KiB blocks.
fn serve(lan: &Lan) -> (Target, Running) {
    let mut target = Target::new(&format!("allow_any_host = true\n{}", lan.target_config()), 2);
    target.machine.network = lan.tap(1);
    target.machine.drives[1].block_size = 4096;
    let running = target.serve();
    (target, running)
}

#[test]
fn the_initiator_moves_data_to_and_from_the_right_drive() {
    isolated(|lan| {
        let (target, _running) = serve(lan);
        let plain =
            Options { queues: 3, ..Options::new("nqn.2027-01.example:host".parse().unwrap()) };
        let guarded = Options { header_digest: true, data_digest: true, ..plain.clone() };
        let drives = discover((lan.target_address(), 8009).into(), &plain).unwrap();
        assert_eq!(drives.len(), 2);

        for ((drive, file), options) in drives.iter().zip(&target.files).zip([plain, guarded]) {
            let mut controller = Controller::connect(drive.address, &drive.nqn, &options).unwrap();
            let namespace = controller.namespaces().unwrap()[0];
            assert_eq!(namespace.bytes, Target::DRIVE_BYTES);
            let block = namespace.block_bytes as usize;
            let capsule = controller.limits().capsule_bytes as usize;
            for len in [block, capsule, capsule + block, (1 << 20) + block] {
                let data: Vec<u8> = (0..len).map(|at| ((at + len) % 251) as u8).collect();
                controller.write(&namespace, 8192, &data).unwrap();
                controller.flush(&namespace).unwrap();
                let mut stored = vec![0; len];
                File::open(&file.path).unwrap().read_exact_at(&mut stored, 8192).unwrap();
                assert!(stored == data, "stored, {len} bytes");
                assert!(
                    controller.read(&namespace, 8192, len).unwrap() == data,
                    "read, {len} bytes"
                );
            }
            assert!(controller.credit().is_some());
            controller.disconnect().unwrap();
        }
    });
}

#[test]
fn gimbalctl_benchmarks_several_tenants() {
    isolated(|lan| {
        let (target, _running) = serve(lan);
        let line = format!(
            "gimbalctl --target {} bench --time 2 --warm-up 0.2 --idle-connections 70 \
             --allow-writes --tenant name=light,drive=0,depth=1,priority=high \
             --tenant name=wide,drive=0,size=512,queues=16,depth=4,credits=ignore \
             --tenant name=bulk,drive=1,rw=write,pattern=sequential,size=1M,depth=2,digests=both",
            lan.target_address()
        );
        let output = Cli::parse_from(line.split(' ')).run();
        assert_eq!(output.exit, Exit::SUCCESS, "{:#}", output.json);
        let tenants = output.json["tenants"].as_array().unwrap();
        assert_eq!(tenants.len(), 3);
        for tenant in tenants {
            assert!(tenant["total"]["latency_us"]["p99"].as_f64() > Some(0.0), "{tenant:#}");
        }
        let written = target.files.iter().map(|file| {
            let mut start = [0; 64];
            File::open(&file.path).unwrap().read_exact_at(&mut start, 0).unwrap();
            start != [0; 64]
        });
        assert_eq!(written.collect::<Vec<_>>(), [false, true]);
    });
}
