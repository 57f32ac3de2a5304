//! Secrets as text.

use gimbal_auth::{Keys, Secret, SecretError};

/// From `nvme gen-dhchap-key --hmac N`, for N from 0 to 3.
const SECRETS: [&str; 4] = [
    "DHHC-1:00:wIiDK4x9vbpHPx8p/ktgcXYqTrvTnfvu1QeL9UyrRIv4LbB2:",
    "DHHC-1:01:F+OrESCw5L/VzmWHtamqwOYLw4YFbBFpGSS7t8anD9LdPHb7:",
    "DHHC-1:02:J2WYvgS6ecOWcz+GlW9tT3EZ0Th0MsvZYUN1b+VOW/FOBTAn9kgQUOUKqNmJBR9NxOM94w==:",
    "DHHC-1:03:gZ/lWz3UJkA7yxpX8oeMhuvfQzvL1CnTiMydR+kkAd/DDzSFZwr+Ged+WNUN0hAWQEGOc/SjeUCY2FAXiNcVbvRIK0E=:",
];

#[test]
fn text_survives_the_round_trip() {
    for text in SECRETS {
        let secret: Secret = text.parse().unwrap();
        assert_eq!(secret.expose(), text);
        let untransformed: Secret = format!("DHHC-1:00{}", &text[9..]).parse().unwrap();
        assert_eq!(secret == untransformed, text == SECRETS[0]);
    }
    let generated = Secret::generate([7; 32]);
    assert_eq!(generated.expose().parse(), Ok(generated.clone()));
    assert_ne!(generated, Secret::generate([8; 32]));
}

#[test]
fn each_fault_is_named() {
    for (from, to, error) in [
        ("DHHC-1", "DHHC-2", SecretError::Form),
        ("B2:", "B2", SecretError::Form),
        (":00:", ":04:", SecretError::Transform),
        (":00:", ":0:", SecretError::Transform),
        (":00:", ":02:", SecretError::Length),
        ("wIiD", "", SecretError::Key),
        ("wIiD", "wIé", SecretError::Key),
        ("wIiD", &"A".repeat(400), SecretError::Key),
        ("wIiD", "wIiE", SecretError::Checksum),
    ] {
        assert_eq!(SECRETS[0].replace(from, to).parse::<Secret>(), Err(error), "{to}");
    }
}

#[test]
fn no_part_of_a_secret_is_a_secret() {
    for text in SECRETS {
        assert!((0..text.len()).all(|end| text[..end].parse::<Secret>().is_err()));
    }
}

#[test]
fn debug_shows_nothing() {
    let keys = Keys { host: SECRETS[0].parse().unwrap(), controller: SECRETS[1].parse().ok() };
    assert_eq!(format!("{keys:?}"), "Keys { host: Secret(..), controller: Some(Secret(..)) }");
}
