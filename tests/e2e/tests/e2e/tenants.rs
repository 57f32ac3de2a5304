//! Two authenticated tenants on one drive, as the stock Linux host meets them. One boot of the
//! guest plays both, by pasting the lines that `gimbalctl` prints.

use gimbal_e2e::{Guest, eventually, isolated};
use gimbal_e2e::{MIB, Operator, Tenant, host, new_secret};
use gimbal_initiator::Namespace;

/// A guest on a busy machine can itself miss the default keep-alive time.
const PATIENT: &str = "--keep-alive-tmo=30";

#[test]
fn linux_tenants_share_a_drive_and_nothing_else() {
    isolated(|lan| {
        let operator = Operator::new(lan);
        let target = operator.target(lan, "", 1);
        let _running = target.serve();
        operator.run("drive init 0");
        let gold = operator.add_tenant("gold", "--mutual");
        let silver = operator.add_tenant("silver", "");
        let db = Volume::create(&operator, "db", "gold");
        let web = Volume::create(&operator, "web", "silver");
        let guest = &mut Guest::on(lan);

        wrong_secrets_are_refused(guest, &gold, &silver);
        let [golds, silvers] = [&gold, &silver].map(|tenant| connect(guest, tenant));
        for (controller, own, other) in [(&golds, &db, &web), (&silvers, &web, &db)] {
            assert_eq!(namespaces(guest, controller), [own.nsid]);
            let identity =
                guest.run(&format!("nvme id-ns /dev/{controller} -n {} -o json", other.nsid));
            assert!(identity.contains("\"nsze\":0,"), "{identity}");
        }
        data_is_private(guest, &db, &web, &silver);

        let logs = Volume::create(&operator, "logs", "gold");
        logs.await_size(guest, 2);
        operator.run("volume grow db --size 5MiB");
        db.await_size(guest, 5);
        db.assert_holds(guest, "yes gold | head -c 2097152; head -c 3145728 /dev/zero");
        assert_eq!(namespaces(guest, &golds), [db.nsid, logs.nsid]);
        assert_eq!(namespaces(guest, &silvers), [web.nsid]);

        operator.fails("tenant remove silver --yes", 7, "still has volumes");
        operator.run("volume delete web --yes");
        eventually("the volume goes", || guest.try_run(&web.find()).is_err());
        let history = guest.run("dmesg");
        assert!(!history.contains("error recovery"), "a host had to reconnect:\n{history}");

        operator.run("tenant remove silver --yes");
        eventually("the tenant is cut off", || !is_live(guest, &silvers));
        assert!(is_live(guest, &golds) && silver.ports().is_empty());
        logs.assert_holds(guest, "head -c 2097152 /dev/zero");
        operator.run(&format!("tenant remove-host gold --host {} --yes", host("gold")));
        eventually("the host is cut off", || !is_live(guest, &golds));
    });
}

fn line(tenant: &Tenant) -> String {
    format!("{} {PATIENT}", tenant.connect["commands"][0].as_str().unwrap())
}

fn wrong_secrets_are_refused(guest: &mut Guest, gold: &Tenant, silver: &Tenant) {
    let secret = |tenant: &Tenant, key: &str| tenant.connect[key].as_str().unwrap().to_owned();
    let without = line(silver).split_once(" --dhchap-secret").unwrap().0.to_owned();
    for attempt in [
        line(silver).replace(&secret(silver, "secret"), &secret(gold, "secret")),
        line(gold).replace(&secret(gold, "secret"), &new_secret()),
        line(gold).replace(&secret(gold, "controller_secret"), &new_secret()),
        without,
    ] {
        // `connect-all` succeeds even if a connection does not.
        _ = guest.try_run(&attempt);
        assert_eq!(guest.run("ls /sys/class/nvme"), "", "connected by {attempt}");
    }
}

/// Returns the new controller's name.
fn connect(guest: &mut Guest, tenant: &Tenant) -> String {
    guest.run(&line(tenant));
    let host = &tenant.options.host;
    guest.run(&format!("cd /sys/class/nvme; dirname $(grep -l -x {host} */hostnqn)"))
}

fn is_live(guest: &mut Guest, controller: &str) -> bool {
    guest.try_run(&format!("grep -x live /sys/class/nvme/{controller}/state")).is_ok()
}

fn namespaces(guest: &mut Guest, controller: &str) -> Vec<u32> {
    let listing = guest.run(&format!("nvme list-ns /dev/{controller}"));
    let id = |line: &str| u32::from_str_radix(line.rsplit_once("0x")?.1, 16).ok();
    listing.lines().filter_map(id).collect()
}

fn data_is_private(guest: &mut Guest, db: &Volume, web: &Volume, silver: &Tenant) {
    let [gold_data, silver_data] = ["gold", "silver"].map(|t| format!("yes {t} | head -c 2097152"));
    db.await_size(guest, 2);
    web.await_size(guest, 2);
    db.fill(guest, &gold_data);
    web.assert_holds(guest, "head -c 2097152 /dev/zero");
    web.fill(guest, &silver_data);

    // Linux sends nothing to a namespace that it was not shown, nor past the end of one.
    let mut controller = silver.open();
    let own = controller.namespaces().unwrap()[0];
    for (id, offset) in [(db.nsid, 0), (u32::MAX, 0), (own.id, own.bytes)] {
        let claimed = Namespace { id, bytes: u64::MAX, ..own };
        assert!(controller.read(&claimed, offset, 4096).is_err());
        assert!(controller.write(&claimed, offset, &[0xff; 4096]).is_err());
    }
    assert!(controller.read(&own, 0, 4096).unwrap().starts_with(b"silver\n"));
    db.assert_holds(guest, &gold_data);
    web.assert_holds(guest, &silver_data);
}

struct Volume {
    uuid: String,
    nsid: u32,
}

impl Volume {
    fn create(operator: &Operator, name: &str, tenant: &str) -> Self {
        let made = operator.run(&format!("volume create {name} --size 2MiB --tenant {tenant}"));
        let (uuid, nsid) = (&made["volume"]["id"], &made["volume"]["nsid"]);
        Self { uuid: uuid.as_str().unwrap().into(), nsid: nsid.as_u64().unwrap() as u32 }
    }

    /// A script that sets `disk` to the volume's block device, which it finds by its UUID.
    fn find(&self) -> String {
        format!(
            "cd /sys/block; disk=$(dirname $(grep -l -x {} nvme*/uuid | grep -v c)); test -b /dev/$disk",
            self.uuid
        )
    }

    fn await_size(&self, guest: &mut Guest, mib: u64) {
        let script = format!("{}; test $(cat $disk/size) = {}", self.find(), mib * MIB / 512);
        eventually("the host sees the volume's size", || guest.try_run(&script).is_ok());
    }

    fn fill(&self, guest: &mut Guest, source: &str) {
        let copy = "dd if=/tmp/data of=/dev/$disk bs=1M oflag=direct";
        guest.run(&format!("{}\nsh -c '{source}' >/tmp/data\n{copy}", self.find()));
    }

    fn assert_holds(&self, guest: &mut Guest, source: &str) {
        let compare = "dd if=/dev/$disk of=/tmp/read bs=1M iflag=direct; cmp /tmp/read /tmp/data";
        guest.run(&format!("{}\nsh -c '{source}' >/tmp/data\n{compare}", self.find()));
    }
}
