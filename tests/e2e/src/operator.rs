//! What an operator does with `gimbalctl`, and what a tenant does from user space.

use std::fs;
use std::net::SocketAddr;

use clap::Parser;
use gimbal_initiator::{Controller, Error, Keys, Options, discover};
use gimbal_wire::tcp::DISCOVERY_PORT;
use gimbalctl::{Cli, Client, Exit, Output};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{Lan, PATIENCE, Target};

/// A mebibyte.
pub const MIB: u64 = 1 << 20;

/// The NQN of the host called `name`.
pub fn host(name: &str) -> String {
    format!("nqn.2027-01.example:{name}")
}

/// A fresh secret, as `gimbalctl` makes them.
pub fn new_secret() -> String {
    Cli::parse_from(["gimbalctl", "secret"]).run().text.trim().into()
}

/// The admin of the target on a LAN.
pub struct Operator {
    /// The target's discovery service.
    pub address: SocketAddr,
    /// The admin secret.
    pub secret: String,
    file: NamedTempFile,
}

impl Operator {
    /// An operator with a new secret.
    pub fn new(lan: &Lan) -> Self {
        let (secret, file) = (new_secret(), NamedTempFile::new().unwrap());
        fs::write(&file, &secret).unwrap();
        Self { address: (lan.target_address(), DISCOVERY_PORT).into(), secret, file }
    }

    /// A target whose boot file starts with `config`, and makes this operator its admin.
    pub fn target(&self, lan: &Lan, config: &str, drives: u16) -> Target {
        let admin = format!("[admin]\nhosts = [{:?}]\nsecret = {:?}\n", host("ops"), self.secret);
        let mut target = Target::new(&format!("{config}\n{}{admin}", lan.target_config()), drives);
        target.machine.network = lan.tap(1);
        target
    }

    /// Runs `gimbalctl` as the host called `name`.
    pub fn output_as(&self, name: &str, words: &str) -> Output {
        println!("$ gimbalctl {words}");
        let line = format!(
            "gimbalctl --target {} --hostnqn {} --timeout {} {words} --secret-file",
            self.address,
            host(name),
            PATIENCE.as_secs()
        );
        Cli::parse_from(line.split_whitespace().chain(self.file.path().to_str())).run()
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn output(&self, words: &str) -> Output {
        let output = self.output_as("ops", words);
        assert_eq!(output.exit, Exit::SUCCESS, "{words}: {}", output.json);
        output
    }

    /// Like [`Self::output`], for the JSON.
    #[track_caller]
    pub fn run(&self, words: &str) -> Value {
        self.output(words).json
    }

    /// Runs a command that must end with this exit code, and with a message that holds `cause`.
    #[track_caller]
    pub fn fails(&self, words: &str, code: u8, cause: &str) {
        let Output { exit, json, .. } = self.output_as("ops", words);
        let explains = json["error"].as_str().is_some_and(|message| message.contains(cause));
        assert!(exit == Exit(code) && explains, "{words}: {exit:?} {json}");
    }

    /// Adds a tenant with one host of the same name.
    #[track_caller]
    pub fn add_tenant(&self, name: &str, options: &str) -> Tenant {
        let added = self.run(&format!("tenant add {name} --host {} {options}", host(name)));
        self.tenant(name, added["connect"].clone())
    }

    /// The host called `name`, with the secrets in `connect`.
    pub fn tenant(&self, name: &str, connect: Value) -> Tenant {
        let secret = |key: &str| connect[key].as_str().map(|text| text.parse().unwrap());
        let keys =
            secret("secret").map(|host| Keys { host, controller: secret("controller_secret") });
        let options =
            Options { keys, timeout: PATIENCE, ..Options::new(host(name).parse().unwrap()) };
        Tenant { address: self.address, options, connect }
    }

    /// One connection for many requests.
    pub fn client(&self) -> Client {
        let admin = self.tenant("ops", serde_json::json!({ "secret": self.secret }));
        Client::connect(self.address, &admin.options).unwrap()
    }
}

/// A tenant's host.
pub struct Tenant {
    address: SocketAddr,
    /// How it connects.
    pub options: Options,
    /// What `tenant add` gave it.
    pub connect: Value,
}

impl Tenant {
    /// The ports of the drives that discovery offers it.
    pub fn ports(&self) -> Vec<u16> {
        let drives = discover(self.address, &self.options).unwrap();
        drives.iter().map(|drive| drive.address.port()).collect()
    }

    /// Connects to the first drive that discovery offers it.
    pub fn try_open(&self) -> Result<Controller, Error> {
        let drive = &discover(self.address, &self.options)?[0];
        Controller::connect(drive.address, &drive.nqn, &self.options)
    }

    /// Like [`Self::try_open`], which must succeed.
    #[track_caller]
    pub fn open(&self) -> Controller {
        self.try_open().unwrap()
    }
}
