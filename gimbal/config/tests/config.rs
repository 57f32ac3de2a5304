//! The configuration file, as its users write and miswrite it.

use std::net::Ipv4Addr;

use gimbal_auth::{Group, Hash, Preference, Secret};
use gimbal_base::Span;
use gimbal_config::{Address, Config, MAX_FILE_BYTES, MAX_TENANTS, Network, units};
use gimbal_switch::{Class, PaperConstants, Policy, Scheduler};
use rand::{Rng, SeedableRng, rngs::SmallRng};

const SAMPLE: &str = include_str!("sample.toml");
/// How each of the sample's secrets begins.
const SECRET: &str = "c3dvcmRmaXNo";
const OPEN: &str = "allow_any_host = true\n[[tenant]]\nname = 'a'\nhosts = ['nqn.a']\n";

fn parse(text: &str) -> Config {
    Config::parse(text.as_bytes()).unwrap()
}

#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, line: usize, cause: &str) {
    let error = Config::parse(file.as_ref()).unwrap_err();
    assert!(error.line == line && error.cause.contains(cause), "wanted {cause:?}, got {error}");
    assert_safe(&error.to_string());
}

#[track_caller]
fn assert_safe(message: &str) {
    assert!(message.len() < 1200 && !message.contains(char::is_control), "{message:?}");
    assert!(!message.contains(SECRET), "{message}");
}

#[test]
fn an_empty_file_admits_nobody() {
    let config = parse("");
    assert_eq!(config, Config::default());
    assert!(!config.allow_any_host && config.tenants.is_empty() && config.admin.is_none());
    assert!(config.credits);
    assert_eq!(config.switch.scheduler, Scheduler::Adaptive);
}

#[test]
fn every_value_of_the_sample_arrives() {
    let config = parse(SAMPLE);
    assert_eq!((config.credits, config.switch.scheduler), (false, Scheduler::Paper));
    let paper = PaperConstants {
        max_threshold: Span::from_millis(3),
        slot_bytes: 65_536,
        ..PaperConstants::default()
    };
    assert_eq!(config.switch.paper, paper);
    let network = Network {
        address: Address::Static { ip: Ipv4Addr::new(10, 0, 2, 15), prefix: 24 },
        gateway: Some(Ipv4Addr::new(10, 0, 2, 2)),
        advertise: Some(Ipv4Addr::LOCALHOST),
        mtu: Some(9000),
    };
    assert_eq!(config.network, network);
    assert!(config.admin.as_ref().unwrap().secret.expose().contains(SECRET));
    assert!(!format!("{config:?}").contains(SECRET));

    let [gold, cafe] = &config.tenants[..] else { panic!("{config:?}") };
    assert_eq!(gold.hosts[1].as_str(), "nqn.2027-01.example:db2");
    assert_eq!((gold.policy.weight.get(), gold.policy.class), (3, Class::LatencySensitive));
    assert_eq!((&cafe.name[..], &cafe.drives[0][..]), ("café", "S48CNC0N701234"));
    let keys = cafe.keys.clone().unwrap();
    assert!(SAMPLE.contains(&format!("\nsecret = {:?}\nmax_iops", keys.host.expose())));
    assert!(SAMPLE.contains(&format!("r_secret = {:?}", keys.controller.unwrap().expose())));
    assert_eq!((&gold.keys, config.metrics_port), (&None, Some(9100)));
    assert_eq!(config.auth, Preference { hash: Hash::Sha512, group: Group::Ffdhe4096 });
    let capped = Policy {
        max_iops: 10_000.try_into().ok(),
        max_bytes_per_sec: 200_000_000.try_into().ok(),
        ..Policy::default()
    };
    assert_eq!(cafe.policy, capped);
}

#[test]
fn the_documented_example_lacks_only_a_secret() {
    let page = include_str!("../../../docs/configuration.md");
    let example = page.split("```").find_map(|block| block.strip_prefix("toml")).unwrap();
    assert_refused(example, 10, "`secret` is not valid");
    let filled = example.replace("DHHC-1:00:...:", &Secret::generate([1; 32]).expose());
    assert_eq!(parse(&filled).tenants.len(), 2);
}

#[test]
fn an_open_target_needs_no_opt_out() {
    let tenant = &parse(OPEN).tenants[0];
    assert_eq!((tenant.policy, &tenant.keys), (Policy::default(), &None));
}

#[test]
fn an_open_target_still_enforces_a_secret() {
    let secret = Secret::generate([1; 32]);
    let text = secret.expose();
    let file = format!("{OPEN}secret = ' {text} '\n");
    assert_eq!(parse(&file).tenants[0].keys.as_ref().unwrap().host, secret);
    assert_refused(format!("{file}controller_secret = '{text}'"), 6, "must differ");
    assert_refused(format!("{OPEN}controller_secret = '{text}'"), 2, "needs the key `secret`");
}

#[test]
fn windows_editors_are_understood() {
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    assert_eq!(parse(&windows), parse(SAMPLE));
    assert_refused(windows.replace("weight = 3", "weight = 0"), 23, "`weight`");

    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_refused(utf16(&windows), 1, "save it as UTF-8");
    assert_refused(utf16("credits = true"), 1, "save it as UTF-8");
    assert_refused(b"\n# caf\xe9", 2, "save it as UTF-8");
}

#[test]
fn a_fault_names_its_line_and_cause() {
    let cases = [
        ("scheduler = \"paper\"", "scheduler = paper", 2, "quoted"),
        ("\"paper\"", "\"fifo\"", 2, "use \"adaptive\" or \"paper\" or \"off\""),
        ("credits = false", "credit = false", 3, "unknown key \"credit\" at the top level"),
        ("credits = false", "scheduler = 'off'", 3, "duplicate key"),
        ("credits = false", "allow_any_host = true", 21, "would restrict nothing"),
        ("10.0.2.15/24", "10.0.2.15", 6, "prefix length"),
        ("10.0.2.15/24", "10.0.2.15/0", 6, "prefix length"),
        ("10.0.2.15/24", "10.0.2.255/24", 6, "broadcast"),
        ("10.0.2.15/24", "10.0.2.0/24", 6, "network or broadcast"),
        ("10.0.2.15/24", "224.0.0.1/24", 6, "single host"),
        ("10.0.2.15/24", "127.0.0.1/8", 6, "loopback"),
        ("10.0.2.15/24", "dhcp", 7, "needs a static"),
        ("\"10.0.2.2\"", "\"10.0.3.2\"", 7, "outside the subnet"),
        ("\"10.0.2.2\"", "\"10.0.2.15\"", 7, "own address"),
        ("127.0.0.1", "0.0.0.0", 8, "single host"),
        ("127.0.0.1", "localhost", 8, "not an IPv4 address"),
        ("advertise", "allow_any_host", 8, "move it above"),
        ("credits =", "credits\u{a0}=", 3, "'\\u{a0}' stands outside quotes"),
        ("\"paper\"", "“paper”", 2, "straight quotes"),
        ("9000", "9601", 9, "from 576 to 9600"),
        ("= 3000", "= 100", 11, "`max_threshold_us` must be from min_threshold"),
        ("max_threshold_us", "min_threshold_us", 10, "set `max_threshold_us` too"),
        ("64 KiB", "4 GiB", 12, "`slot_bytes` must be from 4 KiB"),
        ("DHHC-1:00:", "", 16, "gen-dhchap-key"),
        ("secret =", "# secret =", 14, "needs the key `secret`"),
        ("\"gold\"", "\"go\\u001b[2Jld\"", 19, "printable"),
        ("\"gold\"", "\"go\\u202eld\"", 19, "printable"),
        ("nqn.2027-01.example:db2", "db2", 20, "starts with \"nqn.\""),
        ("nqn.2027-01.example:db2", "DHHC-1:00:c3dvcmRmaXNo:", 20, "a secret, not shown"),
        ("example:db2", "example:\u{200b}db2", 20, "invisible"),
        ("S48CNC0N701234", "", 21, "serial number"),
        ("no_auth = true", "", 18, "set `no_auth = true`"),
        ("no_auth = true", "no_auth = false", 18, "anyone can claim"),
        ("no_auth = true", "secret = 'c3dvcmRmaXNo'", 22, "`secret` is not valid"),
        ("weight = 3", "secret = 'c3dvcmRmaXNo'", 23, "contradicts `no_auth = true`"),
        ("MTEx", "MTEy", 16, "checksum is wrong"),
        ("sha512", "sha1", 36, "use \"sha256\" or"),
        ("ffdhe4096", "ffdhe1024", 37, "or \"ffdhe2048\" or"),
        ("9100", "0", 40, "from 1 to 65535"),
        ("9100", "74636", 40, "from 1 to 65535"),
        ("9100", "8009", 40, "discovery's 8009"),
        ("9100", "4451", 40, "4420 to 4451"),
        ("port = 9100", "", 39, "needs the key `port`"),
        ("weight = 3", "weight = 65537", 23, "from 1 to 65535"),
        ("weight = 3", "weight = -3", 23, "whole number"),
        ("café", "gold", 27, "earlier tenant"),
        ("example:backup", "example:db1", 28, "already belongs to \"gold\""),
        ("[\"nqn.2027-01.example:backup\"]", "[]", 28, "is empty"),
        ("[\"nqn.2027-01.example:backup\"]", "'nqn.a'", 28, "must be a list"),
        ("\"10k\"", "0", 31, "leave it out"),
        ("\"200MB\"", "200", 32, "give a unit"),
        ("200MB", "200Mb", 32, "bits"),
    ];
    for (from, to, line, cause) in cases {
        assert_refused(SAMPLE.replacen(from, to, 1), line, cause);
    }
    assert_refused("[tenant]\nname = 'a'", 1, "double brackets");
    assert_refused(format!("{} = 1", "k".repeat(5000)), 1, "kkk\"...");
}

#[test]
fn tenants_and_bytes_are_bounded() {
    let tenant = |n| {
        let hosts: Vec<_> = (0..16).map(|host| format!("nqn.2027-01.example:{n}-{host}")).collect();
        format!("[[tenant]]\nname = 't{n}'\nhosts = {hosts:?}\ndrives = ['a']\nno_auth = true\n")
    };
    let full: String = (0..MAX_TENANTS).map(tenant).collect();
    assert_eq!(parse(&full).tenants.len(), MAX_TENANTS);
    assert_refused(full + &tenant(MAX_TENANTS), 5 * MAX_TENANTS + 1, "more than 256 tenants");

    assert_eq!(parse(&"#".repeat(MAX_FILE_BYTES)), Config::default());
    assert_refused("#".repeat(MAX_FILE_BYTES + 1), 1, "larger than 256 KiB");
}

#[test]
fn the_deepest_trees_fit_a_small_stack() {
    let check = || {
        let key = ["k"; 79].join(".");
        let nest = |depth| format!("{key} = {{ ").repeat(depth) + &"} ".repeat(depth);
        assert_refused(format!("[{key}]\n{}", nest(4)), 1, "unknown key");
        assert_refused(nest(79), 1, "nested too deeply");
        assert_refused(format!("a = {}", "[".repeat(100_000)), 1, "nested too deeply");
        assert_refused(format!("a = {}", "[}".repeat(1000)), 1, "");
        assert_refused("k.".repeat(100_000), 1, "too many");
    };
    std::thread::Builder::new().stack_size(512 * 1024).spawn(check).unwrap().join().unwrap();
}

#[test]
fn damage_never_panics_or_shows_the_secret() {
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..3000 {
        let mut file = SAMPLE.as_bytes().to_vec();
        let at = rng.random_range(0..file.len());
        match rng.random_range(0..3) {
            0 => file[at] = rng.random(),
            1 => drop(file.drain(at..file.len().min(at + rng.random_range(1..8)))),
            _ => file.insert(at, b"\"'[]{}=.,\n\\#"[rng.random_range(0..12)]),
        }
        if let Err(error) = Config::parse(&file) {
            assert_safe(&error.to_string());
        }
    }
}

#[test]
fn quantities_are_read_as_people_type_them() {
    use units::Error::*;
    for (text, expected) in [
        ("4096", Ok(4096)),
        ("512 B", Ok(512)),
        ("4k", Ok(4096)),
        ("4kB", Ok(4000)),
        ("200mb", Ok(200_000_000)),
        (" 64\u{a0}mib ", Ok(64 << 20)),
        ("64Mi", Ok(64 << 20)),
        ("1.5G", Ok(3 << 29)),
        (".5TiB", Ok(1 << 39)),
        ("1_000_000", Ok(1_000_000)),
        ("1,5G", Err(Comma)),
        ("1.000", Err(Fraction)),
        ("10Gb", Err(Bits)),
        ("10 Gbit", Err(Bits)),
        ("100mbps", Err(Bits)),
        ("-1M", Err(Number)),
        ("1.2.3M", Err(Number)),
        ("", Err(Number)),
        ("1e6", Err(SizeUnit)),
        ("1é", Err(SizeUnit)),
        ("99999999TiB", Err(Overflow)),
    ] {
        assert_eq!(units::size(text), expected, "{text:?}");
    }
    assert_eq!(units::bandwidth("1.5 GiB/s"), Ok(3 << 29));
    assert_eq!(units::bandwidth("1 Gb/s"), Err(Bits));
    assert_eq!((units::count("2.5k"), units::count("1KiB")), (Ok(2500), Err(CountUnit)));
}
