//! A cable that loses frames, between one machine and the rest of its network.
//!
//! A tap carries whole bursts of TCP segments as one packet, and a filter on it would lose them
//! together. So the machine sits behind a veth pair that cuts bursts into frames, and frames are
//! dropped as they come out of either end.

use gimbal_qemu::Network;
use xtask::command::{Run, tool};

use crate::Lan;
use crate::namespace::ip;

/// Which of the frames that go one way are lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// None are.
    None,
    /// Each by itself, with this chance in a thousand.
    PerMille(u16),
    /// About one in a hundred, so far apart that no two losses meet.
    Singly,
}

impl Loss {
    fn rule(self) -> String {
        match self {
            Self::None => String::new(),
            Self::PerMille(chance) => format!("numgen random mod 1000 < {chance} counter drop"),
            // Even gaps would fall into step with the load, and always hit the same frame of an IO.
            Self::Singly => {
                "numgen inc mod 995 { 0, 95, 191, 288, 386, 485, 585, 686, 788, 891 } counter drop"
                    .into()
            }
        }
    }
}

/// The way from a [`Lan`] to one tap. It loses nothing at first.
#[derive(Debug)]
pub struct Cable {
    tap: String,
}

impl Cable {
    /// Moves `network`, which is from [`Lan::tap`], behind a cable.
    pub fn to(_lan: &Lan, network: &Network) -> Self {
        let Network::Tap { name: tap, .. } = network else { panic!("a LAN has only taps") };
        ip(&format!("link add name {tap}-hub up type bridge"));
        ip(&format!("link add name {tap}-near type veth peer name {tap}-far"));
        ip(&format!("link set {tap}-near gso_max_segs 1 master lan up"));
        ip(&format!("link set {tap}-far gso_max_segs 1 master {tap}-hub up"));
        ip(&format!("link set {tap} master {tap}-hub"));
        Self { tap: tap.clone() }
    }

    /// Sets the loss on the way to the machine and from it, and starts the counts again.
    pub fn lose(&self, to_machine: Loss, from_machine: Loss) {
        let tap = &self.tap;
        let chain = |end: &str, loss: Loss| {
            let hook = format!("type filter hook ingress device {tap}-{end} priority 0");
            format!("chain {end} {{ {hook}; {}\n }}\n", loss.rule())
        };
        let (far, near) = (chain("far", to_machine), chain("near", from_machine));
        let table = format!("table netdev {tap}");
        tool("nft")
            .arg(format!("add {table}\ndelete {table}\n{table} {{\n{far}{near}}}"))
            .run()
            .unwrap();
    }

    /// How many frames have been lost, both ways, since [`Self::lose`].
    pub fn lost(&self) -> u64 {
        let rules = tool("nft").args(["list", "table", "netdev", &self.tap]).read().unwrap();
        let count = |rest: &str| rest.split(' ').next().unwrap().parse::<u64>().unwrap();
        rules.split("counter packets ").skip(1).map(count).sum()
    }

    /// Pulls the cable out, or plugs it back in.
    pub fn plug(&self, plugged: bool) {
        ip(&format!("link set {}-near {}", self.tap, if plugged { "up" } else { "down" }));
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        for part in ["near", "hub"] {
            // `ip` reports a failure itself.
            _ = tool("ip").args(["link", "delete", &format!("{}-{part}", self.tap)]).run();
        }
    }
}
