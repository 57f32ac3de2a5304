//! Names, attributes and data, with nothing going wrong.

use std::time::{Duration, UNIX_EPOCH};

use gimbal_blobstore::*;

use crate::rig::*;

fn resize(store: &Store, name: &str, size: u64) -> Result<Attr> {
    let inode = store.lookup(ROOT, name.as_bytes())?.inode;
    store.setattr(inode, SetAttr { size: Some(size), ..SetAttr::default() })
}

#[test]
fn a_tree_comes_back_from_the_journal_and_from_a_checkpoint() {
    let rack = Rack::new(&[16, 16]);
    let store = rack.open();
    let outer = store.mkdir(ROOT, b"outer", Owner { mode: 0o2775, uid: 1, gid: 2 }).unwrap().inode;
    let inner = store.mkdir(outer, b"inner", OWNER).unwrap();
    assert_eq!((inner.mode, inner.gid), (0o2644, 2));
    let file = store.create(inner.inode, b"\xff\n", OWNER).unwrap().inode;
    store.open_file(file).unwrap().write(5, b"text").unwrap();
    store.link(file, ROOT, b"twin").unwrap();
    let link = store.symlink(ROOT, b"link", b"outer/inner", OWNER).unwrap().inode;
    let long_ago = Some(UNIX_EPOCH - Duration::new(5, 7));
    let set = SetAttr { mode: Some(0o600), uid: Some(7), mtime: long_ago, ..SetAttr::default() };
    store.setattr(file, set).unwrap();
    store.rename(outer, b"inner", ROOT, b"moved", false).unwrap();
    store.sync().unwrap();

    let attrs =
        |store: &Store| [ROOT, outer, inner.inode, file, link].map(|n| store.getattr(n).unwrap());
    let before = attrs(&store);
    assert_eq!(before.map(|attr| attr.links), [4, 2, 2, 2, 1]);
    assert_eq!((before[3].size, before[3].uid, Some(before[3].mtime)), (9, 7, long_ago));
    let crashed = rack.crash();
    store.close().unwrap();
    assert_eq!(store.getattr(ROOT), Err(Error::Closed));
    for store in [crashed.open(), rack.open()] {
        assert_eq!(attrs(&store), before);
        assert_eq!(store.lookup(inner.inode, b"..").unwrap().inode, ROOT);
        assert_eq!(store.lookup(inner.inode, b"\xff\n").unwrap().inode, file);
        assert_eq!(store.readlink(link).unwrap(), b"outer/inner");
        assert_holds(&store, "twin", b"\0\0\0\0\0text");
    }
}

#[test]
fn bad_calls_are_refused_and_change_nothing() {
    let store = Rack::new(&[16, 16]).open();
    let dir = store.mkdir(ROOT, b"dir", OWNER).unwrap().inode;
    let deep = store.mkdir(dir, b"deep", OWNER).unwrap().inode;
    store.mkdir(ROOT, b"empty", OWNER).unwrap();
    let file = store.create(ROOT, b"file", OWNER).unwrap().inode;
    let handle = store.open_file(file).unwrap();
    let before = store.readdir(ROOT, 0, 99).unwrap();
    let create = |dir, name: &[u8]| store.create(dir, name, OWNER).map(drop);
    let rename = |name: &[u8], dir, new: &[u8]| store.rename(ROOT, name, dir, new, true);
    for (n, (outcome, errno)) in [
        (create(ROOT, b"file"), libc::EEXIST),
        (create(file, b"x"), libc::ENOTDIR),
        (create(99, b"x"), libc::ENOENT),
        (create(ROOT, &[b'x'; 256]), libc::ENAMETOOLONG),
        (create(ROOT, b"a/b"), libc::EINVAL),
        (create(ROOT, b".."), libc::EINVAL),
        (store.unlink(ROOT, b"dir"), libc::EISDIR),
        (store.rmdir(ROOT, b"dir"), libc::ENOTEMPTY),
        (store.rmdir(ROOT, b"file"), libc::ENOTDIR),
        (rename(b"dir", deep, b"x"), libc::EINVAL),
        (rename(b"file", ROOT, b"empty"), libc::EISDIR),
        (rename(b"empty", ROOT, b"file"), libc::ENOTDIR),
        (rename(b"empty", ROOT, b"dir"), libc::ENOTEMPTY),
        (rename(b"none", ROOT, b"file"), libc::ENOENT),
        (store.rename(ROOT, b"dir", ROOT, b"empty", false), libc::EEXIST),
        (store.link(dir, ROOT, b"x").map(drop), libc::EISDIR),
        (store.symlink(ROOT, b"x", &[b'x'; 4096], OWNER).map(drop), libc::ENAMETOOLONG),
        (store.open_file(dir).map(drop), libc::EISDIR),
        (handle.write(u64::MAX, b"x"), libc::EFBIG),
        (resize(&store, "file", u64::MAX).map(drop), libc::EFBIG),
        (resize(&store, "dir", 0).map(drop), libc::EISDIR),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(outcome.map_err(|error| error.errno()), Err(errno), "case {n}");
    }
    assert!(handle.read(u64::MAX, usize::MAX).unwrap().is_empty());
    assert_eq!(store.readdir(ROOT, 0, 99).unwrap(), before);
}

#[test]
fn a_listing_gives_each_name_once_while_names_are_removed() {
    let store = Rack::new(&[16, 16]).open();
    (0..100).for_each(|n| drop(create(&store, &n.to_string())));
    let (mut cookie, mut seen) = (2, 0);
    while let entries @ [.., last] = &store.readdir(ROOT, cookie, 7).unwrap()[..] {
        entries.iter().for_each(|entry| store.unlink(ROOT, &entry.name).unwrap());
        (cookie, seen) = (last.cookie, seen + entries.len());
    }
    assert_eq!(seen, 100);
}

#[test]
fn a_name_that_is_replaced_keeps_its_place_in_a_listing_and_new_ones_come_last() {
    let store = Rack::new(&[16, 16]).open();
    ["a", "b"].iter().for_each(|name| drop(create(&store, name)));
    let end = store.last_cookie(ROOT).unwrap();
    ["draft", "new"].iter().for_each(|name| drop(create(&store, name)));
    store.rename(ROOT, b"draft", ROOT, b"a", true).unwrap();
    let entries = store.readdir(ROOT, 2, 99).unwrap();
    let listed: Vec<_> = entries.iter().map(|e| (&e.name[..], e.cookie <= end)).collect();
    assert_eq!(listed, [(&b"a"[..], true), (b"b", true), (b"new", false)]);
}

#[test]
fn what_was_cut_off_does_not_come_back() {
    let rack = Rack::new(&[16, 16]);
    let (store, mut data) = (rack.open(), noise(1, 100_000));
    put(&store, "file", &data);
    resize(&store, "file", 50_001).unwrap();
    resize(&store, "file", 90_000).unwrap();
    open(&store, "file").unwrap().write(50_010, b"!").unwrap();
    store.close().unwrap();
    data.truncate(50_001);
    data.resize(90_000, 0);
    data[50_010] = b'!';
    assert_holds(&rack.open(), "file", &data);
}

#[test]
fn a_sparse_file_reaches_the_largest_size() {
    let rack = Rack::new(&[16, 16]);
    let store = rack.open();
    create(&store, "sparse").write((1 << 48) - 3, b"end").unwrap();
    store.close().unwrap();
    let store = rack.open();
    assert_eq!(&*open(&store, "sparse").unwrap().read((1 << 48) - 5, 99).unwrap(), b"\0\0end");
    assert_eq!(store.lookup(ROOT, b"sparse").unwrap().blocks, 8);
}

#[test]
fn an_unlinked_file_lasts_as_long_as_its_handle() {
    let rack = Rack::new(&[16, 16]);
    let (store, data) = (rack.open(), noise(1, MIB));
    let empty = store.statfs();
    put(&store, "file", &data);
    let (inode, file) = (store.lookup(ROOT, b"file").unwrap().inode, open(&store, "file").unwrap());
    store.unlink(ROOT, b"file").unwrap();
    file.write(MIB as u64, b"more").unwrap();
    file.sync().unwrap();
    assert!(*file.read(0, MIB).unwrap() == data);
    let crashed = rack.crash().open();
    assert_eq!(crashed.statfs(), empty);
    assert!(crashed.create(ROOT, b"next", OWNER).unwrap().inode > inode);
    drop(file);
    assert_eq!(store.statfs(), empty);
}
