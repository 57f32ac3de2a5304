//! What ordinary programs expect of a file system, on a tenant's small volumes.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;

use clap::Parser;
use gimbal_e2e::{Target, eventually, isolated};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rustix::fs::{Dir, FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;
use rustix::process::Signal;

use crate::rig::{Client, shell};

const ADMIN: &str = "nqn.2027-01.example:ops";
const HOST: &str = "nqn.2027-01.example:db1";
const VOLUME_MIB: u64 = 32;

/// Builds a tree in the current directory.
const BUILD: &str = "
    mkdir -p a/b many gone
    seq 100000 >a/b/numbers
    seq 5 >>a/b/numbers
    cp -p a/b/numbers 'a/with space'
    truncate -s 5000 'a/with space'
    truncate -s 3M 'a/with space'
    dd if=a/b/numbers of='a/with space' bs=1000 count=9 seek=2000 conv=notrunc,fsync status=none
    dd if=a/b/numbers of=a/direct bs=64K count=4 oflag=direct,dsync status=none
    ln a/b/numbers hard
    ln -s a/b/numbers soft
    echo new >new; echo old >old; mv new old
    echo kept >kept; echo other >other; mv -n other kept || true
    mv a/b moved
    rmdir gone
    (cd many; seq -f 'a-long-name-%g' 700 | xargs touch; rm ./*7)
    printf '#!/bin/sh\\necho ran' >script; chmod 751 script; ./script >ran
    exec 3<a/direct; rm a/direct; cat <&3 >unlinked
    find . -mindepth 1 -exec touch -h -d 2020-02-02 {} +
    sync . hard";
/// Prints all that can be seen of it.
const DESCRIBE: &str = "
    find . -mindepth 1 \\( -type d -printf '%p %m %n %T@\\n' -o -printf '%p %y %m %n %s %T@ %l\\n' \\) | sort | cksum
    find . -type f -size +0 -exec cksum {} + | sort";

#[test]
fn a_tenant_uses_ordinary_tools_until_it_has_no_space() {
    isolated(|_| {
        let mut client = Client::new(&format!("--hostnqn {HOST}"));
        let (secret_file, local) =
            (client.home.path().join("secret"), tempfile::tempdir().unwrap());
        let ctl = |words: &str| {
            let line = format!("gimbalctl --hostnqn {ADMIN} --timeout 150 {words} --secret-file");
            let words = line.split_whitespace().chain(secret_file.to_str());
            let output = gimbalctl::Cli::parse_from(words).run();
            assert_eq!(output.exit, gimbalctl::Exit::SUCCESS);
            output.json
        };
        let secret = ctl("secret")["secret"].as_str().unwrap().to_owned();
        fs::write(&secret_file, &secret).unwrap();
        let mut target =
            Target::new(&format!("[admin]\nhosts = [{ADMIN:?}]\nsecret = {secret:?}"), 2);
        target.machine.drives[1].block_size = 4096;
        let _running = target.serve();
        client.fails("format --yes", 3, "no drive");
        client.fails(&format!("format --secret-file {secret}"), 2, "never an argument");
        (0..2).for_each(|drive| drop(ctl(&format!("drive init {drive}"))));
        let tenant = ctl(&format!("tenant add db --host {HOST}"));
        for n in 0..2 {
            ctl(&format!("volume create v{n} --size {VOLUME_MIB}MiB --tenant db --drive {n}"));
        }
        client.fails("format --yes", 4, "requires a secret");
        client.secret = tenant["connect"]["secret"].as_str().unwrap().into();
        client.run("format --yes");

        let trace = client.home.path().join("trace");
        let daemon = client.mount(&format!("--trace {}", trace.display()));
        let dir = &client.dir;
        let usage = statvfs(dir).unwrap();
        assert_eq!(usage.f_files - usage.f_ffree, 1);
        let expected = shell(local.path(), &format!("{BUILD}\n{DESCRIBE}"));
        assert_eq!(shell(dir, &format!("{BUILD}\n{DESCRIBE}")), expected);
        assert!(fs::read_to_string(trace).unwrap().contains(",4421,1,write,high,"));
        shell(local.path(), &format!("umount '{}'", dir.display()));
        daemon.succeed();
        client.fails("status DIR", 2, "no gimbalfs is serving");
        client.fails("status DIR --accept-stale", 2, "cannot be used with");
        client.run("scrub");

        let daemon = client.mount("--no-limiter --no-balancer");
        assert_eq!(shell(dir, DESCRIBE), expected);
        locks_exclude_and_fallocate_is_refused(dir);
        many_threads_write_and_sync(dir);
        a_name_that_is_replaced_is_never_missing(dir);
        a_listing_ends_though_its_files_are_rewritten(dir);
        space_runs_out_and_comes_back(dir);

        // A file that is still open does not keep the daemon, nor is what it was given lost.
        let mut open = File::create(dir.join("open")).unwrap();
        open.write_all(b"unsynced").unwrap();
        assert!(daemon.signal(Signal::INT).succeed().contains("still open"));
        let daemon = client.mount("");
        assert_eq!(fs::read(dir.join("open")).unwrap(), b"unsynced");
        daemon.stop();
    });
}

fn locks_exclude_and_fallocate_is_refused(dir: &Path) {
    let [first, second] = [(); 2].map(|()| File::create(dir.join("lock")).unwrap());
    first.lock().unwrap();
    assert!(matches!(second.try_lock(), Err(TryLockError::WouldBlock)));
    assert_eq!(fallocate(&first, FallocateFlags::empty(), 0, 4096), Err(Errno::OPNOTSUPP));
    drop(first);
    second.try_lock().unwrap();
}

fn a_name_that_is_replaced_is_never_missing(dir: &Path) {
    let [current, next] = ["CURRENT", "next"].map(|name| dir.join(name));
    let replace = || fs::write(&next, "whole").and_then(|()| fs::rename(&next, &current)).unwrap();
    replace();
    thread::scope(|scope| {
        let writer = scope.spawn(|| (0..300).for_each(|_| replace()));
        while !writer.is_finished() {
            assert_eq!(fs::read(&current).unwrap(), b"whole");
        }
    });
}

fn a_listing_ends_though_its_files_are_rewritten(dir: &Path) {
    let (dir, draft) = (dir.join("listed"), dir.join("listed/draft"));
    fs::create_dir(&dir).unwrap();
    (0..3).for_each(|n| fs::write(dir.join(n.to_string()), "").unwrap());
    let rewrite = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        fs::write(&draft, "").and_then(|()| fs::rename(&draft, &path)).unwrap();
        fs::remove_file(&path).and_then(|()| fs::write(&path, "")).unwrap();
    };
    assert_eq!(fs::read_dir(&dir).unwrap().take(9).map(rewrite).fold(0, |n, ()| n + 1), 3);

    let mut listing = Dir::new(File::open(&dir).unwrap()).unwrap();
    assert_eq!(listing.by_ref().count(), 2 + 3);
    fs::write(&draft, "").unwrap();
    listing.rewind();
    assert_eq!(listing.count(), 2 + 4);
}

/// There are more of them than the daemon has threads.
fn many_threads_write_and_sync(dir: &Path) {
    let work = |seed| {
        let (path, mut random) = (dir.join(format!("thread{seed}")), SmallRng::seed_from_u64(seed));
        let (file, mut model) = (File::create(&path).unwrap(), vec![0; 30_000]);
        file.set_len(model.len() as u64).unwrap();
        for _ in 0..4 {
            let (at, len) = (random.random_range(0..20_000), random.random_range(1..10_000));
            random.fill(&mut model[at..][..len]);
            file.write_all_at(&model[at..][..len], at as u64).unwrap();
            file.sync_data().unwrap();
        }
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        assert!(fs::read(&path).unwrap() == model);
        fs::remove_file(path).unwrap();
    };
    thread::scope(|scope| (0..64).for_each(|seed| drop(scope.spawn(move || work(seed)))));
}

fn space_runs_out_and_comes_back(dir: &Path) {
    let free = || statvfs(dir).map(|usage| usage.f_bavail * usage.f_frsize).unwrap();
    let (before, path) = (free(), dir.join("big"));
    assert!((8 << 20..VOLUME_MIB << 20).contains(&before), "{before}");
    let mut file = File::create(&path).unwrap();
    let error = (0..1000).find_map(|_| file.write_all(&[7; 128 << 10]).err()).unwrap();
    assert_eq!(error.kind(), ErrorKind::StorageFull);

    // All that was taken can be saved, and that is about what was promised.
    file.sync_all().unwrap();
    let taken = file.metadata().unwrap().len();
    assert!(taken.abs_diff(before) < before / 10, "{taken} of {before}");
    drop(file);
    fs::remove_file(&path).unwrap();
    eventually("the space is free", || free() > before / 10 * 9);
    fs::write(&path, vec![8; 1 << 20]).unwrap();
}
