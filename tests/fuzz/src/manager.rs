//! The manager's test rig, and what must hold of it after any input.

#[path = "../../../gimbal/manage/tests/manager/rig.rs"]
#[expect(dead_code, reason = "the manager's tests use the rest")]
mod rig;

use gimbal_manage::api::Response;
use rand::{SeedableRng, rngs::SmallRng};
pub use rig::*;
use serde_json::json;

/// A boot file with one tenant.
pub fn boot_file() -> String {
    file_tenant("gold")
}

/// Two small labelled drives, with some tenants, volumes and removals.
pub fn furnished() -> Vec<Image> {
    thread_local! {
        static IMAGES: Vec<Image> = {
            SEEDS.set(SmallRng::seed_from_u64(1));
            let rig = Rig::ready(&[6, 5]);
            let changes = [create("v", "a", 1), create("w", "b", 1), grow("v", 2), add("c")];
            changes.into_iter().for_each(|request| drop(rig.change(request)));
            rig.change(named("tenant_remove", "c"));
            // Only the labels are kept, so that the images are quick to copy.
            let mut images = rig.images();
            images.iter_mut().for_each(|image| image.blocks.retain(|_, block| block[0] != 0));
            images
        };
    }
    IMAGES.with(Vec::clone)
}

/// A target whose random ids do not depend on earlier inputs.
pub fn start(images: &[Image]) -> Rig {
    SEEDS.set(SmallRng::seed_from_u64(2));
    Rig::boot(&boot_file(), images)
}

/// Text for people holds no secret, and nothing that a terminal would obey.
pub fn check_printable(text: &str) {
    let shows_secret = text.replace("DHHC-1:00:<base64>", "").contains("DHHC-1:0");
    assert!(!text.contains(char::is_control) && !shows_secret, "{text:?}");
}

/// The log is printable, and a restart would bring back the roster that is in force.
pub fn check_at_rest(rig: &Rig) {
    let Response::Logs(logs) = rig.ask(json!({"logs": {}})) else { panic!("there is no log") };
    assert!(logs.lines.iter().all(|line| !line.text.contains(char::is_control)));
    rig.assert_volumes_are_apart();
    assert_eq!(Rig::boot(&boot_file(), &rig.images()).roster(), rig.roster());
}

/// Returns the status of a response whose length is what its head says.
pub fn check_http(response: &[u8], has_body: bool) -> u16 {
    let (head, body) = str::from_utf8(response).unwrap().split_once("\r\n\r\n").unwrap();
    let length: usize = head.split_once("Content-Length:").unwrap().1.trim().parse().unwrap();
    assert_eq!(body.len(), if has_body { length } else { 0 });
    head.strip_prefix("HTTP/1.1 ").unwrap()[..3].parse().unwrap()
}
