//! Drives, tenants, volumes and metrics, managed with `gimbalctl` and used from user space.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::time::Instant;

use gimbal_e2e::{MIB, Operator, eventually, host, isolated, measured, new_secret};
use gimbal_e2e::{metrics_table, scrape};
use gimbal_initiator::{Controller, Error};
use gimbal_manage::api::{Request, Response};
use gimbal_wire::{Command, vendor};
use gimbalctl::Exit;
use serde_json::{Value, json};
use xtask::command::{Run, tool};

/// The whole of a controller's last namespace.
fn contents(controller: &mut Controller) -> Vec<u8> {
    let namespace = *controller.namespaces().unwrap().last().unwrap();
    controller.read(&namespace, 0, namespace.bytes as usize).unwrap()
}

fn fill(controller: &mut Controller, byte: u8) {
    let namespace = *controller.namespaces().unwrap().last().unwrap();
    controller.write(&namespace, 0, &vec![byte; namespace.bytes as usize]).unwrap();
}

/// The identifiers of namespace 1, as a host reads them.
fn descriptors(controller: &mut Controller) -> Vec<u8> {
    const DESCRIPTOR_LIST: u8 = 3;
    let reply = controller.admin_command(Command::identify(DESCRIPTOR_LIST, 1), vec![0; 4096]);
    reply.unwrap().check("Identify").unwrap().data
}

#[test]
fn settings_and_identifiers_follow_the_drive_through_a_power_cut() {
    isolated(|lan| {
        let operator = Operator::new(lan);
        let mut target = operator.target(lan, "", 2);
        target.machine.cores = 2;
        let running = target.serve();
        operator.run("drive init 0");
        let old = operator.add_tenant("gold", "--max-iops 5k");
        operator.run("volume create db --size 1.5M --tenant gold");
        let mut controller = old.open();
        fill(&mut controller, 0x5a);
        operator
            .run("tenant set gold --weight 7 --class latency --max-iops none --max-bandwidth 9MB");
        operator.run(&format!("tenant add-host gold --host {}", host("second")));
        let (name, identifiers) = (controller.identity().subnqn, descriptors(&mut controller));
        let renewed = operator.run("tenant new-secret gold --mutual --yes");
        let (tenants, mut volumes) = (operator.run("tenant list"), operator.run("volume list"));
        let gold = &tenants["tenants"][0];
        let policy = ["weight", "class", "max_iops", "max_bytes_per_sec"].map(|key| &gold[key]);
        assert_eq!(json!(policy), json!([7, "latency", null, 9_000_000]));
        drop(running);

        target.machine.drives.reverse();
        let _running = target.serve();
        volumes["volumes"][0]["drive"] = json!(1);
        assert_eq!((operator.run("tenant list"), operator.run("volume list")), (tenants, volumes));
        assert!(matches!(old.try_open(), Err(Error::Authentication(_))));
        let second = operator.tenant("second", renewed["connect"].clone());
        assert_eq!(second.ports(), [4421]);
        let mut controller = second.open();
        assert!(
            controller.identity().subnqn == name && descriptors(&mut controller) == identifiers
        );
        assert!(contents(&mut controller) == [0x5a; 2 * MIB as usize]);
    });
}

#[test]
fn new_space_reads_as_zeros_whatever_it_held() {
    isolated(|lan| {
        let operator = Operator::new(lan);
        let target = operator.target(lan, "", 1);
        fs::write(&target.files[0].path, vec![0xa5; 10 * MIB as usize]).unwrap();
        let _running = target.serve();
        operator.run("drive init 0");
        let [gold, silver] = ["gold", "silver"].map(|name| operator.add_tenant(name, "--no-auth"));
        operator.run("volume create db --size 3MiB --tenant gold");
        let mut controller = gold.open();
        assert!(contents(&mut controller) == vec![0; 3 * MIB as usize]);
        fill(&mut controller, 1);

        let free = operator.run("drive list")["drives"][0]["free_bytes"].as_u64().unwrap();
        let all = 3 * MIB + free;
        operator.fails(&format!("volume grow db --size {}", all + 1), 9, "free");
        operator.run(&format!("volume grow db --size {all}"));
        let expected = [vec![1; 3 * MIB as usize], vec![0; free as usize]].concat();
        assert!(contents(&mut controller) == expected);

        operator.run("volume delete db --yes");
        assert_eq!(controller.namespaces().unwrap(), []);
        operator.run(&format!("volume create web --size {all} --tenant silver"));
        assert!(contents(&mut silver.open()) == vec![0; all as usize]);
    });
}

#[test]
fn what_is_not_the_operators_to_change_is_refused() {
    isolated(|lan| {
        let operator = Operator::new(lan);
        let legacy = format!(
            "[[tenant]]\nname = \"legacy\"\nhosts = [{:?}]\ndrives = [\"WHOLE\"]\nsecret = {:?}",
            host("legacy"),
            new_secret()
        );
        let mut target = operator.target(lan, &legacy, 2);
        target.machine.drives[1].serial = "WHOLE".into();
        let path = &target.files[0].path;
        File::create(path).unwrap().set_len(8 * MIB).unwrap();
        tool("mke2fs").args(["-q", "-t", "ext4"]).arg(path).run().unwrap();
        let file_system = fs::read(path).unwrap();
        let _running = target.serve();

        operator.fails("drive init 0", 7, "ext4 file system");
        assert!(fs::read(path).unwrap() == file_system);
        operator.run("drive init 0 --force --yes");
        operator.fails("drive init 0", 7, "already has a label");
        operator.fails("drive init 2", 5, "drive 2");
        for words in [
            "drive init 1 --force --yes",
            "tenant set legacy --weight 2",
            "tenant new-secret legacy --yes",
            "tenant remove legacy --yes",
            &format!("tenant remove-host legacy --host {} --yes", host("legacy")),
            &format!("tenant add other --host {}", host("legacy")),
        ] {
            operator.fails(words, 8, "boot file");
        }

        // The admin's name alone, the secret alone, and a tenant's name and secret are not enough.
        assert_eq!(Operator::new(lan).output_as("ops", "status").exit, Exit::DENIED);
        assert_eq!(operator.output_as("stranger", "status").exit, Exit::DENIED);
        let gold = operator.add_tenant("gold", "");
        assert!(
            gimbalctl::Client::connect(operator.address, &gold.options)
                .and_then(|mut client| client.ask(&Request::Status))
                .is_err()
        );
        let mut options = operator.tenant("ops", Value::Null).options;
        options.queues = 0;
        let discovery = gimbal_wire::Nqn::discovery();
        let mut unproven = Controller::connect(operator.address, &discovery, &options).unwrap();
        let reply = unproven.admin_command(Command::new(vendor::ASK, 0), b"\"status\"".to_vec());
        assert!(!reply.unwrap().status().is_ok());
    });
}

#[test]
fn a_label_written_through_a_whole_drive_grants_nothing() {
    isolated(|lan| {
        let operator = Operator::new(lan);
        let mut target = operator.target(lan, "allow_any_host = true", 2);
        let running = target.serve();
        operator.run("drive init 1");
        operator.add_tenant("forged", "--no-auth");
        operator.run("volume create db --size 1MiB --tenant forged");
        let mut label = vec![0; 2 * MIB as usize];
        File::open(&target.files[1].path).unwrap().read_exact_at(&mut label, 0).unwrap();

        let stranger = operator.tenant("stranger", Value::Null);
        assert_eq!(stranger.ports(), [4420]);
        let mut controller = stranger.open();
        let whole = controller.namespaces().unwrap()[0];
        controller.write(&whole, 0, &label).unwrap();
        controller.flush(&whole).unwrap();
        drop(running);

        // With the serial of the label's own drive, so that nothing else tells the two apart.
        target.machine.drives[0].serial = target.machine.drives.pop().unwrap().serial;
        let _running = target.serve();
        assert_eq!(operator.run("drive list")["drives"][0]["state"], "unlabelled");
        assert_eq!(operator.run("tenant list")["tenants"], json!([]));
        assert!(stranger.open().read(&whole, 0, label.len()).unwrap() == label);
    });
}

#[test]
fn logs_and_metrics_tell_of_tenants_and_never_of_secrets() {
    let promtool = xtask::promtool::ensure().unwrap();
    isolated(|lan| {
        let operator = Operator::new(lan);
        let target =
            operator.target(lan, &format!("allow_any_host = true\n{}", metrics_table()), 2);
        let mut running = target.serve();
        operator.run("drive init 0");
        let gold = operator.add_tenant("gold", "--mutual");
        operator.run("volume create db --size 1MiB --tenant gold");
        let mut controller = gold.open();
        fill(&mut controller, 1);
        let wrong = new_secret();
        assert!(operator.tenant("gold", json!({ "secret": wrong })).try_open().is_err());
        // A stranger's name becomes a label's value.
        let mut odd = operator.tenant(r#"a"b\c}"#, Value::Null).open();
        let whole = odd.namespaces().unwrap()[0];
        odd.read(&whole, 0, 4096).unwrap();

        let page = scrape(operator.address.ip());
        let counts_the_write = |line: &str| line.contains("\"gold\"") && line.ends_with(" 1048576");
        assert!(page.lines().any(counts_the_write) && page.contains("_bucket{"), "{page}");
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(page.as_bytes()).and_then(|()| input.rewind()).unwrap();
        std::process::Command::new(&promtool)
            .args(["check", "metrics"])
            .stdin(input)
            .run()
            .unwrap();

        eventually("the log has the change", || operator.output("logs").text.contains("\"gold\""));
        let mut seen = page + &json!(operator.client().ask(&Request::Stats).unwrap()).to_string();
        for words in ["status", "drive list", "tenant list", "volume list", "logs"] {
            let output = operator.output(words);
            seen += &format!("{}{}", output.text, output.json);
        }
        drop(running.qemu);
        seen += &running.console.until_end();
        let golds = ["secret", "controller_secret"].map(|key| gold.connect[key].as_str().unwrap());
        for secret in [&operator.secret, &wrong, golds[0], golds[1]] {
            let key = secret.split(':').nth(2).unwrap();
            assert!(!seen.contains(&key[..16]), "a secret is shown in:\n{seen}");
        }
    });
}

#[test]
fn a_drive_holds_256_volumes() {
    isolated(|lan| {
        let operator = Operator::new(lan);
        let target = operator.target(lan, &metrics_table(), 1);
        File::create(&target.files[0].path).unwrap().set_len(512 * MIB).unwrap();
        let running = target.serve();
        operator.run("drive init 0");
        let gold = operator.add_tenant("gold", "");
        let mut client = operator.client();
        for number in 0..256 {
            let (name, tenant) = (format!("volume{number}"), "gold".into());
            let request = Request::VolumeCreate { name, tenant, bytes: MIB, drive: None };
            assert!(matches!(client.ask(&request).unwrap(), Response::Changed(_)));
        }
        operator.fails("volume create more --size 1MiB --tenant gold", 9, "256 volumes");
        drop(running);

        let _running = target.serve();
        let start = Instant::now();
        let listing = operator.output("volume list");
        measured(&format!("listing 256 volumes, handshake included: {:.0?}", start.elapsed()));
        assert_eq!(listing.text.lines().count(), 1 + 256);
        assert_eq!(gold.open().namespaces().unwrap().len(), 256);
        assert!(scrape(operator.address.ip()).contains("gimbal_drive"));
    });
}
