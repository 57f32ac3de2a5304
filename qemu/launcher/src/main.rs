//! `gimbal-qemu`: checks what can be checked, boots the image, and shows its console.

mod admin;
mod image;
mod options;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::ExitCode;

use admin::Admin;
use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use gimbal_config::{Address, Config};
use gimbal_flash::Condition;
use gimbal_qemu::{
    Console, Drive, DriveFile, Flash, Initrd, Line, Machine, Network, Symbols, ports,
};
use gimbal_wire::tcp::DISCOVERY_PORT;
use options::Options;

const DEFAULT_DRIVE_BYTES: u64 = 4 << 30;
/// Open to any host, which is safe only because the ports are on loopback.
const DEFAULT_CONFIG: &str = r#"allow_any_host = true

[network]
address = "10.0.2.15/24"
advertise = "127.0.0.1"
"#;

fn main() -> ExitCode {
    let Err(error) = launch(Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("gimbal-qemu: {error:#}");
    ExitCode::FAILURE
}

fn launch(options: Options) -> Result<()> {
    let (mut config, metrics_port) = read_config(&options)?.unzip();
    let image = match &options.image {
        Some(image) => image.clone(),
        None => image::default(&options.dir)?,
    };
    ensure!(image.is_file(), "there is no image at {image:?}; name one with --image");
    let symbols = Symbols::beside(&image)?;
    if let Some(path) = &options.serial {
        let port =
            gimbal_qemu::open_serial(path).with_context(|| format!("cannot open {path:?}"))?;
        return Console::new(port, symbols)
            .try_for_each(|it| Ok(writeln!(io::stdout(), "{}", it?)?));
    }
    let files = open_drives(&options)?;
    let mut drives: Vec<_> = files.iter().map(DriveFile::drive).collect();
    let network = network(&options, &drives, metrics_port.flatten())?;
    let mut manage = None;
    if config.is_none() && !options.built_in_config {
        let admin = Admin::open(&options.dir)?;
        config = Some(format!("{DEFAULT_CONFIG}{}", admin.table()).into());
        manage = Some(format!("{} {} status", options.gimbalctl, admin.options()?));
    }
    let condition = if options.flash_clean { Condition::Clean } else { Condition::Fragmented };
    for (drive, file) in drives.iter_mut().zip(&files) {
        (drive.block_size, drive.iops_limit) = (options.block_size, options.drive_iops);
        if let Some(model) = options.flash {
            let flash = Flash { model, condition, slowdown: options.flash_slowdown };
            drive.backing = flash.serve(&file.path)?;
        }
    }
    let machine = Machine {
        initrd: config.map(Initrd::Bytes),
        cores: options.cores,
        memory_mib: options.memory >> 20,
        restarts: true,
        network,
        drives,
        command_line: options.append.unwrap_or_default(),
        extra_args: options.extra_args,
        ..Machine::new(image)
    };
    supervise(&machine, symbols, manage)
}

/// The checked text of the user's configuration, and its port for metrics.
fn read_config(options: &Options) -> Result<Option<(Vec<u8>, Option<u16>)>> {
    let Some(path) = &options.config else {
        return Ok(None);
    };
    let text = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    let Config { network, metrics_port, .. } =
        Config::parse(&text).map_err(|error| anyhow!("{path:?}: {error}"))?;
    if options.tap.is_none() {
        let expected = Network::USER_ADDRESS;
        ensure!(
            !matches!(network.address, Address::Static { ip, .. } if ip != expected),
            "{path:?}: without --tap, the address must be \"dhcp\" or \"{expected}/24\""
        );
        if network.advertise.is_none() {
            eprintln!(
                "gimbal-qemu: warning: discovery will list {expected}, which hosts cannot reach; \
                 set advertise = \"127.0.0.1\" under [network] in {path:?}"
            );
        }
    }
    Ok(Some((text, metrics_port)))
}

fn open_drives(options: &Options) -> Result<Vec<DriveFile>> {
    let open = |index| {
        let bytes = options.drive_size.unwrap_or(DEFAULT_DRIVE_BYTES);
        let file = DriveFile::open(&options.dir, index, bytes)?;
        if options.drive_size.is_some_and(|wanted| wanted != file.bytes) {
            eprintln!("gimbal-qemu: {:?} exists, and keeps its {} bytes", file.path, file.bytes);
        }
        Ok(file)
    };
    (0..options.drives).map(open).collect()
}

fn network(options: &Options, drives: &[Drive], metrics_port: Option<u16>) -> Result<Network> {
    if let Some(name) = options.tap.clone() {
        // Following the first drive, the address is this box's own and outlasts a restart.
        let mut hasher = DefaultHasher::new();
        drives[0].serial.hash(&mut hasher);
        let [a, b, c, d, e, ..] = hasher.finish().to_le_bytes();
        return Ok(Network::Tap { name, queues: options.queues, mac: [0x02, a, b, c, d, e] });
    }
    let forward: Vec<_> = ports(options.drives).into_iter().chain(metrics_port).collect();
    for &port in &forward {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| {
            format!("cannot listen on 127.0.0.1:{port} (`ss -ltnp` shows who does)")
        })?;
    }
    Ok(Network::User { forward })
}

/// Shows the console until the machine powers off. Only a self-test does that in good health.
///
/// A target that fails in service restarts within the same QEMU, which resets its devices.
fn supervise(machine: &Machine, symbols: Symbols, manage: Option<String>) -> Result<()> {
    let mut qemu = machine.start()?;
    let mut out = io::stdout();
    let (mut passed, mut told) = (false, None);
    for line in Console::new(qemu.take_output(), symbols) {
        let line = line?;
        writeln!(out, "{line}")?;
        if let Some(address) = line.ready_address()
            && told.replace(address) != Some(address)
        {
            let user = matches!(machine.network, Network::User { .. });
            let address = if user { Ipv4Addr::LOCALHOST } else { address };
            writeln!(out, "\nConnect from Linux with:\n")?;
            writeln!(out, "    sudo modprobe nvme-tcp")?;
            writeln!(out, "    sudo nvme connect-all -t tcp -a {address} -s {DISCOVERY_PORT}")?;
            if let Some(line) = &manage {
                writeln!(out, "\nManage it with:\n\n    {line}")?;
            }
            writeln!(out, "\nPress Ctrl-C to stop.\n")?;
        }
        passed |= line == Line::Text("gimbal: self-test passed".into());
    }
    let status = qemu.wait()?;
    ensure!(status.success(), "QEMU failed ({status})");
    ensure!(passed, "the target stopped");
    Ok(())
}
