//! The nvme-cli commands that connect a tenant's hosts.

use std::net::SocketAddr;

use anyhow::Result;
use gimbal_manage::api::Connect;
use uuid::Uuid;

/// The form of the name that nvme-cli makes for a machine, along with its host id.
const MACHINES_OWN: &str = "nqn.2014-08.org.nvmexpress:uuid:";

/// Lines for a POSIX shell, host by host. `target` is where the operator reached discovery.
pub fn lines(connect: &Connect, hosts: &[String], target: SocketAddr) -> Result<Vec<String>> {
    let address = connect.address.clone().unwrap_or(target.ip().to_string());
    // `connect-all` has no option for the target's secret.
    let ways: Vec<(&str, u16, Option<&str>)> = match connect.controller_secret {
        None => vec![("connect-all", target.port(), None)],
        Some(_) => connect.subsystems.iter().map(|s| ("connect", s.port, Some(&*s.nqn))).collect(),
    };
    let mut lines = Vec::new();
    for host in hosts {
        // Linux lets one host id go with one name, so any further name needs an id of its own.
        let id = Uuid::new_v5(&Uuid::NAMESPACE_URL, host.as_bytes()).to_string();
        for &(verb, port, subsystem) in &ways {
            let port = port.to_string();
            let options = [
                ("-a", Some(&*address)),
                ("-s", Some(&port)),
                ("-n", subsystem),
                ("--hostnqn", Some(host)),
                ("--hostid", (!host.starts_with(MACHINES_OWN)).then_some(&id)),
                ("--dhchap-secret", connect.secret.as_deref()),
                ("--dhchap-ctrl-secret", connect.controller_secret.as_deref()),
            ];
            let given = options.into_iter().filter_map(|(name, value)| Some([name, value?]));
            let words = ["nvme", verb, "-t", "tcp"].into_iter().chain(given.flatten());
            lines.push(shlex::try_join(words)?);
        }
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use gimbal_manage::api::Subsystem;

    use super::*;

    fn one_way() -> Connect {
        let subsystem = |port| Subsystem { nqn: format!("nqn.drive{port}"), port };
        Connect {
            address: None,
            subsystems: vec![subsystem(4420), subsystem(4421)],
            secret: Some("DHHC-1:00:a+b/c=:".into()),
            controller_secret: None,
        }
    }

    fn lines_for(connect: &Connect, host: &str) -> Vec<String> {
        lines(connect, &[host.into()], "192.0.2.7:8009".parse().unwrap()).unwrap()
    }

    #[test]
    fn a_shell_reads_back_every_word() {
        let host = "nqn.2027-01.example:it's \"$HOME\" `id`; * !x \\ é";
        let [line] = &lines_for(&one_way(), host)[..] else { panic!("one line") };
        let shell = Command::new("sh").arg("-c").arg(format!("printf '%s\\n' {line}")).output();
        let printed = String::from_utf8(shell.unwrap().stdout).unwrap();
        assert!(printed.starts_with("nvme\nconnect-all\n-t\ntcp\n-a\n192.0.2.7\n-s\n8009\n"));
        assert!(printed.contains(&format!("\n--hostnqn\n{host}\n--hostid\n")), "{printed}");
        assert!(printed.ends_with("\n--dhchap-secret\nDHHC-1:00:a+b/c=:\n"), "{printed}");
    }

    #[test]
    fn mutual_authentication_takes_a_line_for_each_drive() {
        let (address, controller_secret) = (Some("127.0.0.1".into()), Some("theirs".into()));
        let connect = Connect { address, controller_secret, ..one_way() };
        let lines = lines_for(&connect, &format!("{MACHINES_OWN}1234"));
        assert_eq!(lines.len(), 2);
        assert!(lines[1].starts_with("nvme connect -t tcp -a 127.0.0.1 -s 4421 -n nqn.drive4421 "));
        assert!(lines[1].ends_with(" --dhchap-ctrl-secret theirs"));
        assert!(!lines[1].contains("--hostid"));
    }
}
