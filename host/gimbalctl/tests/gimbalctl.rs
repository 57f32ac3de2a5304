//! The program, as a script would run it, against scripted targets on loopback.

use std::collections::BTreeSet;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use gimbal_fake_target::{Script, Target, subsystem};
use gimbal_initiator::Keys;
use gimbal_wire::{LatencyHint, Status, io};
use serde_json::{Value, json};

const BENCH: &str = "bench --time 1 --warm-up 0";

fn program() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gimbalctl"));
    command.env_remove("GIMBAL_SECRET").stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn aimed_at(target: &Target, words: &str) -> Command {
    let mut command = program();
    command.args(["--target", &target.address().to_string()]).args(words.split(' '));
    command
}

#[track_caller]
fn json_of(output: Output, code: i32) -> Value {
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn bench(target: &Target, words: &str) -> Value {
    json_of(aimed_at(target, &format!("--json {BENCH} {words}")).output().unwrap(), 0)
}

#[track_caller]
fn assert_fails(command: &mut Command, code: i32, cause: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(code) && message.contains(cause), "{cause}: {message}");
    assert!(!message.contains('\x1b'), "{message:?}");
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn discover_lists_drives_as_text_and_json() {
    let target = Target::start(Script { subsystems: 2, ..Script::default() });
    let text = String::from_utf8(aimed_at(&target, "discover").output().unwrap().stdout).unwrap();
    assert!(text.ends_with(&format!("{}  {}\n", target.address(), subsystem(1))), "{text}");

    let listing =
        json_of(aimed_at(&target, "discover --json --hostnqn nqn.me").output().unwrap(), 0);
    let port = target.address().port();
    let first = json!({ "nqn": subsystem(0).as_str(), "address": "127.0.0.1", "port": port });
    assert_eq!(listing["subsystems"][0], first);
    assert_eq!(target.state().commands.last().unwrap().1, "nqn.me");
}

#[test]
fn config_check_shows_values_and_faults() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("gimbal\x1b[2J.toml");
    let check = |text: &str| {
        fs::write(&file, text).unwrap();
        let mut command = program();
        command.args(["config", "check", "--json"]).arg(&file);
        command
    };
    let good = "allow_any_host = true\nscheduler = 'off'\n\
                [[tenant]]\nname = 'a'\nhosts = ['nqn.a']\nmax_bandwidth = '1.5G'";
    let report = json_of(check(good).output().unwrap(), 0);
    assert_eq!(report["config"]["tenant"][0]["max_bandwidth"], 3_u64 << 29);
    assert!(report["warnings"][0].as_str().unwrap().contains("caps have no effect"));
    assert_fails(&mut check("\nallow_all = true"), 1, "line 2: unknown key");
    assert_fails(program().args(["config", "check", "/dev/zero"]), 1, "larger than 256 KiB");
}

#[test]
fn each_tenant_gets_its_own_workload() {
    let target = Target::start(Script::default());
    let report = bench(
        &target,
        "--allow-writes --depth 2 \
         --tenant name=log,rw=write,pattern=sequential,size=8k,offset=1M,span=32K,priority=high \
         --tenant hostnqn=nqn.db,rw=50%,size=512,queues=3,digests=both,offset=2M",
    );
    let state = target.state();
    let of = |host: &'static str| {
        let ios = state.commands.iter().filter(move |(qid, name, _)| *qid != 0 && name == host);
        ios.map(|&(qid, _, command)| (qid, command))
    };
    for ((_, write), place) in of("nqn.2027-01.gimbal:log").zip((0..4).cycle()) {
        let seen = (write.opcode, write.lba(), write.block_count(), write.latency_hint());
        assert_eq!(seen, (io::WRITE, 2048 + 16 * place, 16, LatencyHint::Low));
    }
    assert_eq!(of("nqn.db").map(|(qid, _)| qid).collect::<BTreeSet<_>>(), [1, 2, 3].into());
    assert!(state.disk[..1 << 20].iter().all(|&byte| byte == 0), "written outside the regions");

    let [log, db] = &report["tenants"].as_array().unwrap()[..] else { panic!("{report}") };
    let uncounted = of("nqn.2027-01.gimbal:log").count() as f64 - number(&log["write"]["ios"]);
    assert!((0.0..=2.0).contains(&uncounted), "only those in flight at the end: {uncounted}");
    assert!((number(&log["total"]["iops"]) - number(&log["total"]["ios"])).abs() < 1e-6);
    assert_eq!(log["read"]["latency_us"], Value::Null);
    assert!(number(&db["read"]["ios"]) > 0.0 && number(&db["write"]["ios"]) > 0.0, "{db}");
}

#[test]
fn latency_includes_the_wait_for_credit() {
    let latency = Duration::from_millis(10);
    let target = Target::start(Script { credit: 1, latency, ..Script::default() });
    let obedient = &bench(&target, "--depth 8")["tenants"][0];
    assert_eq!(obedient["credit"], 1);
    assert!(number(&obedient["total"]["latency_us"]["max"]) >= 70_000.0, "{obedient}");
    assert!(number(&obedient["total"]["ios"]) <= 108.0, "{obedient}");
}

#[test]
fn a_rate_is_not_exceeded() {
    let target = Target::start(Script::default());
    let report = bench(&target, "--tenant iops=50 --tenant bandwidth=200KiB/s");
    for tenant in report["tenants"].as_array().unwrap() {
        assert!((1.0..=51.0).contains(&number(&tenant["total"]["ios"])), "{tenant}");
    }
}

#[test]
fn idle_connections_are_held() {
    let target = Target::start(Script::default());
    let port = target.address().port();
    let report =
        bench(&target, &format!("--idle-connections 65 --drive {} --port {port}", subsystem(0)));
    assert_eq!(report["idle_connections"], 65);
    assert_eq!(target.state().connections, 65 + 2);
}

#[test]
fn bad_arguments_send_no_io() {
    let target = Target::start(Script { subsystems: 2, ..Script::default() });
    for (words, cause) in [
        ("--rw write", "--allow-writes"),
        ("--tenant depth=1 --tenant rw=99%", "tenant2 would write"),
        ("--rw write --allow-writes", "which one is meant"),
        ("--drive nqn.other", "no such drive"),
        ("--namespace 2", "no such namespace"),
        ("--size 4kB", "4000 bytes"),
        ("--size 1,5M", "comma"),
        ("--size 0", "above zero"),
        ("--size 8M --depth 1", "must hold an IO"),
        ("--size 1G", "in flight"),
        ("--iops 0", "rate"),
        ("--rw 101%", "share of reads"),
        ("--tenant dept=1", "one of the keys"),
        ("--tenant depth=0", "invalid value"),
        ("--tenant name=\x1b[2J", "printable"),
        ("--tenant name=a --tenant name=a", "two tenants"),
    ] {
        assert_fails(&mut aimed_at(&target, &format!("{BENCH} {words}")), 2, cause);
    }
    assert!(target.ios().is_empty());
}

#[test]
fn exit_codes_tell_a_refusal_from_a_failed_io() {
    let failing = |fails: fn(u16) -> bool, status: Status| {
        let tamper = move |qid, _: &_, bytes: &mut Vec<u8>| {
            if fails(qid) {
                bytes.splice(bytes.len() - 2.., status.to_field().to_le_bytes());
            }
        };
        Target::start(Script { tamper: Box::new(tamper), ..Script::default() })
    };
    let closed = failing(|_| true, Status::CONNECT_HOST);
    assert_fails(&mut aimed_at(&closed, "discover"), 3, "not admitted");
    let direct = format!("{BENCH} --drive {} --port {}", subsystem(0), closed.address().port());
    assert_fails(&mut aimed_at(&closed, &direct), 3, "not admitted");
    let empty = Target::start(Script { subsystems: 0, ..Script::default() });
    assert_fails(&mut aimed_at(&empty, BENCH), 3, "no drive");
    let worn = failing(|qid| qid != 0, Status::UNRECOVERED_READ);
    assert_fails(&mut aimed_at(&worn, BENCH), 1, "Read failed: unrecovered read error");
}

#[test]
fn an_interrupt_prints_what_was_measured() {
    let target = Target::start(Script { latency: Duration::from_millis(1), ..Script::default() });
    let child = aimed_at(&target, "--json bench --warm-up 0 --time 1m --depth 1").spawn().unwrap();
    let start = Instant::now();
    while target.ios().len() < 10 && start.elapsed() < Duration::from_secs(30) {
        thread::sleep(Duration::from_millis(10));
    }
    let interrupt = ["-c", "kill -INT \"$0\"", &child.id().to_string()];
    assert!(Command::new("sh").args(interrupt).status().unwrap().success());
    let report = json_of(child.wait_with_output().unwrap(), 130);
    assert_eq!(report["interrupted"], true);
    assert!(number(&report["tenants"][0]["total"]["ios"]) >= 9.0, "{report}");
}

fn new_secret() -> String {
    let made = json_of(program().args(["secret", "--json"]).output().unwrap(), 0);
    made["secret"].as_str().unwrap().into()
}

#[test]
fn bench_proves_each_tenants_secret() {
    let (host, theirs) = (new_secret(), new_secret());
    let keys = Keys { host: host.parse().unwrap(), controller: Some(theirs.parse().unwrap()) };
    let target = Target::start(Script { keys: Some(keys), ..Script::default() });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("\u{feff}{host}\r\n{theirs}\r\n")).unwrap();
    let path = file.path().display();
    let words = format!("--json {BENCH} --tenant secret-file={path} --tenant secret-env=OTHER");

    let report = json_of(aimed_at(&target, &words).env("OTHER", &host).output().unwrap(), 0);
    assert!(number(&report["tenants"][1]["total"]["ios"]) > 0.0);
    assert_fails(aimed_at(&target, &words).env("OTHER", &theirs), 4, "authentication failed");
    assert_fails(&mut aimed_at(&target, &words), 4, "OTHER: the variable is not set");
}

#[test]
fn a_misplaced_secret_is_never_repeated() {
    let (target, secret) = (Target::start(Script::default()), new_secret());
    let mut damaged = aimed_at(&target, "--json status");
    damaged.env("GIMBAL_SECRET", secret.trim_end_matches(':'));
    for (mut command, code) in [
        (aimed_at(&target, &format!("--json status --secret {secret}")), 2),
        (aimed_at(&target, &format!("--json status --secret-file={secret}")), 2),
        (aimed_at(&target, &format!("--json bench --tenant secret={secret}")), 2),
        (aimed_at(&target, "--json status"), 4),
        (damaged, 4),
    ] {
        let output = command.output().unwrap();
        assert!(!format!("{output:?}").contains(&secret[10..30]), "{output:?}");
        assert!(json_of(output, code)["error"].as_str().unwrap().contains("GIMBAL_SECRET"));
    }
    assert_eq!(target.state().connections, 0);
}

#[test]
fn nothing_is_sent_without_consent_or_with_a_doubtful_quantity() {
    let target = Target::start(Script::default());
    for (words, kind, code, cause) in [
        ("volume delete db", "refused", 7, "pass --yes"),
        ("drive init 0 --force", "refused", 7, "pass --yes"),
        ("tenant remove gold", "refused", 7, "pass --yes"),
        ("tenant remove-host gold --host nqn.a", "refused", 7, "pass --yes"),
        ("tenant new-secret gold", "refused", 7, "pass --yes"),
        ("volume create db --tenant gold --size 1,5G", "invalid", 2, "ambiguous"),
        ("tenant set gold --max-iops 0", "invalid", 2, "`none` lifts it"),
        ("tenant set gold --max-iops 5000M", "invalid", 2, "too large"),
    ] {
        let mut command = aimed_at(&target, words);
        let failure = json_of(
            command.arg("--json").env("GIMBAL_SECRET", new_secret()).output().unwrap(),
            code,
        );
        assert!(
            failure["kind"] == kind && failure["error"].to_string().contains(cause),
            "{failure}"
        );
    }
    assert_eq!(target.state().connections, 0);
}

#[test]
fn bash_completes_a_subcommand() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(gimbalctl volume gr); COMP_CWORD=2
        _gimbalctl gimbalctl gr volume; echo "${COMPREPLY[@]}""#;
    let bash = Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_gimbalctl")]).output();
    assert_eq!(String::from_utf8(bash.unwrap().stdout).unwrap(), "grow\n");
}
