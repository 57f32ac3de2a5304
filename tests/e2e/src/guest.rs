//! The stock Linux guest, driven through the script runner on its serial console.

use std::io::Write;

use gimbal_qemu::{Initrd, Machine, Network, Symbols};

use crate::{Lan, Running};

const EXIT: &str = "guest: exit ";

/// A booted guest.
#[derive(Debug)]
pub struct Guest {
    /// Its machine.
    pub running: Running,
}

impl Guest {
    /// The guest's machine, for [`Guest::boot`].
    ///
    /// It has one core. With more, on a busy machine, Linux spends most of its time spinning on
    /// locks whose holder is not being run.
    pub fn machine(network: Network) -> Machine {
        let guest = xtask::guest::ensure().unwrap();
        Machine {
            initrd: Some(Initrd::File(guest.initrd)),
            // Only a panic reaches the console, where a message could cut into a script's output.
            command_line: "console=ttyAMA0 loglevel=1 panic=-1 mitigations=off".into(),
            network,
            ..Machine::new(guest.kernel)
        }
    }

    /// Boots `machine` and gives its NIC `address`, in a /24.
    pub fn boot(machine: &Machine, address: std::net::Ipv4Addr) -> Self {
        let mut guest = Self { running: Running::start("guest", machine, Symbols::default()) };
        guest.running.console.until(EXIT);
        guest.run(&format!("ip address add {address}/24 dev eth0"));
        guest
    }

    /// Boots an NVMe/TCP host on a new tap.
    pub fn on(lan: &Lan) -> Self {
        Self::boot(&Self::machine(lan.tap(1)), lan.newest_address()).into_host()
    }

    /// Boots an NVMe/TCP host that reaches the namespace's loopback at 10.0.2.2.
    pub fn on_user_network(_namespace: &Lan) -> Self {
        Self::boot(&Self::machine(Network::Outbound), Network::USER_ADDRESS).into_host()
    }

    fn into_host(mut self) -> Self {
        self.run(
            "modprobe nvme-tcp
            cat /proc/sys/kernel/random/uuid >/etc/nvme/hostid
            echo nqn.2014-08.org.nvmexpress:uuid:$(cat /etc/nvme/hostid) >/etc/nvme/hostnqn",
        );
        self
    }

    /// Runs a shell script, whose every command must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> String {
        self.try_run(script).unwrap_or_else(|output| {
            _ = self.try_run("dmesg | tail -n 30");
            panic!("this failed in the guest:\n{script}\nIt printed:\n{output}")
        })
    }

    /// Runs a shell script up to its first failing command. Either result is what it printed.
    #[track_caller]
    pub fn try_run(&mut self, script: &str) -> Result<String, String> {
        println!("guest $ {script}");
        writeln!(self.running.qemu.input(), "{script}\nguest: run").unwrap();
        let lines = self.running.console.until(EXIT);
        let (output, status) = lines.rsplit_once(EXIT).unwrap();
        let output = output.trim().to_owned();
        if status.trim() == "0" { Ok(output) } else { Err(output) }
    }
}
