//! The program against the image: what needs a process, an environment or a terminal.

use std::io::{BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

use gimbal_e2e::{Target, Terminal, isolated};
use gimbal_qemu::{Symbols, die_with_parent};
use serde_json::Value;

const PROGRAM: &str = env!("CARGO_BIN_EXE_gimbalctl");
const ADMIN: &str = "nqn.2027-01.example:ops";

/// A shell with the admin secret in its environment.
struct Shell {
    secret: String,
}

impl Shell {
    fn start(&self, line: &str) -> Child {
        let mut shell = Command::new("sh");
        shell.args(["-ec", line]).env("GIMBAL_SECRET", &self.secret).env("SHELL", "/bin/sh");
        shell.env("PROGRAM", PROGRAM).env("ADMIN", ADMIN);
        die_with_parent(shell.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn().unwrap()
    }

    #[track_caller]
    fn run(&self, words: &str) -> String {
        let output = self.start(&line(words)).wait_with_output().unwrap();
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs a command on a terminal, types `keys` once it shows `prompt`, and returns the rest of
    /// what it shows, and then the terminal's settings.
    fn answer(&self, words: &str, prompt: &str, keys: &str) -> String {
        let session = format!("stty rows 24 cols 80; {}; echo exit $?; stty -a", line(words));
        let mut child = self.start(&format!("exec timeout 150 script -qc '{session}' /dev/null"));
        let (mut screen, mut shown) = (child.stdout.take().unwrap(), Vec::new());
        while !shown.ends_with(prompt.as_bytes()) {
            let mut byte = [0];
            screen.read_exact(&mut byte).expect("the prompt comes");
            shown.extend(byte);
        }
        child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        let rest = std::io::read_to_string(screen).unwrap();
        child.wait().unwrap();
        rest
    }
}

fn line(words: &str) -> String {
    format!(r#""$PROGRAM" --hostnqn "$ADMIN" {words}"#)
}

#[test]
fn an_operator_works_from_a_script_and_at_a_terminal() {
    isolated(|_| {
        let secret = Shell { secret: String::new() }.run("secret").trim().to_owned();
        let target = Target::new(&format!("[admin]\nhosts = [{ADMIN:?}]\nsecret = {secret:?}"), 1);
        let (shell, _running) = (Shell { secret }, target.serve());
        let mut follower = shell.start(&format!("exec {}", line("logs --follow")));
        let output = BufReader::new(follower.stdout.take().unwrap());
        let mut log = Terminal::new("log", output, Symbols::default());
        log.until("ready on");

        shell.run("drive init 0");
        let added = shell.run(&format!("tenant add gold --host {ADMIN} --no-auth"));
        assert!(added.contains("sudo nvme connect-all -t tcp -a 127.0.0.1 -s 8009 --hostnqn "));
        shell.run("volume create db --size '64 mib' --tenant gold");
        log.until("created volume \"db\": 64 MiB");

        let mut load = shell.start(&format!("exec {}", line("bench --time 10min --iops 200")));
        let rest = shell.answer("top --interval 100ms", " gold ", "q");
        let restored = rest.split_once("\x1b[?25h\x1b[?1049lexit 0").expect("the screen is left").1;
        assert!(restored.contains(" icanon ") && restored.contains(" echo "), "{restored}");
        gimbal_e2e::eventually("top shows the reads", || {
            let samples = shell.run("--json top --interval 300ms --count 2");
            let samples: Vec<Value> = samples.lines().map(|line| line.parse().unwrap()).collect();
            assert_eq!(samples.len(), 2);
            let gold = &samples[1]["drives"][0]["tenants"][0];
            gold["tenant"] == "gold" && gold["read_bytes_per_sec"].as_f64() > Some(0.0)
        });
        for child in [&mut load, &mut follower] {
            child.kill().unwrap();
            child.wait().unwrap();
        }

        assert!(shell.answer("volume delete db", "[y/N] ", "\n").contains("exit 7"));
        assert!(shell.run("volume list").contains("64 MiB"));
        assert!(shell.answer("volume delete db", "[y/N] ", "y\n").contains("exit 0"));
        assert_eq!(shell.run("volume list").lines().count(), 1);
    });
}
